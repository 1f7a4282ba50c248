package log

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"millrace/internal/vfs"
)

const (
	// calmAfter is how long after the last append cold readers run freely again.
	calmAfter = time.Second
	// maxPause keeps each of many cold readers going at some 30 MB/s, so that no fetch times out.
	maxPause = 2 * time.Millisecond
	// oversleep is how late a sleep may end, which the next steps make up for.
	oversleep = time.Millisecond
	// maxCredit is how much of a burst of appends is saved for the steps that follow it.
	maxCredit = 16 << 20
)

// coldPacer keeps cold readers from taking the processors away from producers and their consumers. A
// thread that wakes beside a busy one waits for milliseconds, where a whole produce takes a tenth of one.
type coldPacer struct {
	bytesPerSecond int64
	appended       atomic.Int64 // since the last step
	mu             struct {
		sync.Mutex
		appendedAt time.Time
		credit     int64     // appended, and not yet read for free
		due        time.Time // of the next step
	}
}

func (p *coldPacer) Stepped(bytes int64) {
	pause, busy := p.charge(bytes, time.Now())
	if !busy {
		return
	}
	time.Sleep(pause)
	// A sleep tends to end when a request has woken its thread. That request and its client go first.
	runtime.Gosched()
	vfs.YieldCPU()
}

// cachedPacer is for bytes that are only sent, and so have one step where the others have two.
type cachedPacer struct{ *coldPacer }

func (p cachedPacer) Stepped(bytes int64) { p.coldPacer.Stepped(2 * bytes) }

// charge counts half of a step, since each byte is both read ahead and sent. As much as is being appended
// goes free, or a consumer might never catch up.
func (p *coldPacer) charge(bytes int64, now time.Time) (pause time.Duration, busy bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if appended := p.appended.Swap(0); appended > 0 {
		p.mu.appendedAt, p.mu.credit = now, min(p.mu.credit+appended, maxCredit)
	}
	free := min(p.mu.credit, bytes/2)
	p.mu.credit -= free
	if busy = now.Sub(p.mu.appendedAt) < calmAfter; !busy || p.bytesPerSecond <= 0 {
		return 0, busy
	}
	cost := time.Duration((bytes/2 - free) * int64(time.Second) / p.bytesPerSecond)
	pause = min(max(p.mu.due.Sub(now), -oversleep)+cost, maxPause)
	p.mu.due = now.Add(pause)
	return pause, true
}
