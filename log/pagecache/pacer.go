package pagecache

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"millrace/internal/vfs"
)

const (
	// idleAfter is how long after the last append cold readers run at full speed again.
	idleAfter = time.Second
	// maxPause keeps each of many cold readers going at about 30 MB/s, so that no fetch times out.
	maxPause = 2 * time.Millisecond
	// oversleep is how late a sleep may end. The next steps make up for that much.
	oversleep = time.Millisecond
	// maxFreeBytes bounds how much of a burst of appends is saved for later reads.
	maxFreeBytes = 16 << 20
)

// Pacer keeps cold readers from taking the processors away from producers and tailing consumers. While records are
// being appended, all cold readers together get BytesPerSecond more than the rate of appends, so they do catch up.
type Pacer struct {
	BytesPerSecond int64        // 0 sets no limit
	appended       atomic.Int64 // since the last step
	mu             struct {
		sync.Mutex
		appendedAt time.Time
		freeBytes  int64     // may be read without a pause, because as many were appended
		due        time.Time // of the next step
	}
}

// Appended counts bytes that any log has written.
func (p *Pacer) Appended(bytes int64) { p.appended.Add(bytes) }

// Busy reports whether producers are active.
func (p *Pacer) Busy() bool {
	_, busy := p.charge(0, time.Now())
	return busy
}

// Stepped implements [vfs.Pacer].
func (p *Pacer) Stepped(bytes int64) {
	pause, busy := p.charge(bytes, time.Now())
	if !busy {
		return
	}
	time.Sleep(pause)
	// A sleep tends to end when a request has woken its thread. Let that request and its client run first.
	runtime.Gosched()
	vfs.YieldCPU()
}

// charge returns the pause after a step, and whether producers are active. A step counts half, since each byte takes
// two: its read-ahead and its send.
func (p *Pacer) charge(bytes int64, now time.Time) (pause time.Duration, busy bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if appended := p.appended.Swap(0); appended > 0 {
		p.mu.appendedAt, p.mu.freeBytes = now, min(p.mu.freeBytes+appended, maxFreeBytes)
	}
	free := min(p.mu.freeBytes, bytes/2)
	p.mu.freeBytes -= free
	busy = now.Sub(p.mu.appendedAt) < idleAfter
	if !busy || p.BytesPerSecond <= 0 {
		return 0, busy
	}
	cost := time.Duration((bytes/2 - free) * int64(time.Second) / p.BytesPerSecond)
	pause = min(max(p.mu.due.Sub(now), -oversleep)+cost, maxPause)
	p.mu.due = now.Add(pause)
	return pause, true
}

// CatchUp follows one consumer across all its logs. A consumer that catches up ends in data that is still cached,
// where it would take every processor. So it stays paced there for as many bytes as it has read from the disk.
// The zero value is a consumer that has caught up.
type CatchUp struct{ bytesToPace int64 }

// ForSend returns the pacer for sending so many bytes, or nil if they go at full speed. The consumer may be nil.
func (p *Pacer) ForSend(consumer *CatchUp, from Source, bytes int64) vfs.Pacer {
	switch {
	case from == fromDisk || from == fromKernelReadAhead:
		if consumer != nil {
			consumer.bytesToPace += bytes
		}
		if from == fromDisk {
			return p
		}
		return sendPacer{p}
	case from == fromCache && consumer != nil && consumer.bytesToPace > 0:
		consumer.bytesToPace = max(0, consumer.bytesToPace-bytes)
		return sendPacer{p}
	}
	return nil
}

// sendPacer counts each step twice, for bytes that have no read-ahead step.
type sendPacer struct{ *Pacer }

func (p sendPacer) Stepped(bytes int64) { p.Pacer.Stepped(2 * bytes) }
