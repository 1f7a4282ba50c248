package share

import (
	"slices"
	"time"

	"millrace/broker/config/groupconf"
	"millrace/broker/sharestate"
)

// MaxIncomplete bounds the records of a Partition that have been delivered and are not complete. Only a back-off, or a huge
// batch, lets a group come near it. Even if each of them lies between two complete records, the state fits sharestate.MaxRanges.
const MaxIncomplete = 25_000

// Partition is the delivery state of one share group in one partition.
type Partition struct {
	start    int64 // every offset below it is complete
	logStart int64
	runs     []run // sorted, and without a gap from start on; all later offsets are undelivered
	totals   [stateCount]int64
	dead     int64
	due      time.Time // no lock or back-off ends before it; zero if there is none

	unconfirmed bool // see SetUnconfirmed

	changed     []sharestate.Range
	storedStart int64
}

// Load continues from a stored state, whose start offset must be set.
func Load(stored sharestate.State) *Partition {
	p := &Partition{start: stored.StartOffset, storedStart: stored.StartOffset, dead: stored.Dead}
	for _, r := range stored.Ranges {
		if r.First > p.end() {
			p.push(run{Offsets: Offsets{p.end(), r.First - 1}})
		}
		p.push(restore(r))
	}
	p.trim()
	return p
}

// Truncate returns a stored state without what it says of the offsets from end on, and whether it said anything.
func Truncate(stored sharestate.State, end int64) (_ sharestate.State, changed bool) {
	kept := sharestate.State{StateEpoch: stored.StateEpoch, StartOffset: min(stored.StartOffset, end), Dead: stored.Dead}
	for _, r := range stored.Ranges {
		r.Last = min(r.Last, end-1)
		if r.First <= r.Last {
			kept.Ranges = append(kept.Ranges, r)
		}
	}
	if kept.StartOffset == stored.StartOffset && slices.Equal(kept.Ranges, stored.Ranges) {
		return stored, false
	}
	return kept, true
}

// Changed reports whether Changes has anything new.
func (p *Partition) Changed() bool { return len(p.changed) > 0 || p.start != p.storedStart }

// Changes returns what must be stored since the last call, without the key and the epochs.
func (p *Partition) Changes() sharestate.Write {
	w := sharestate.Write{StartOffset: p.start, Dead: p.dead}
	for _, r := range p.changed {
		if r.Last >= p.start {
			r.First = max(r.First, p.start)
			w.Ranges = append(w.Ranges, r)
		}
	}
	p.changed, p.storedStart = emptied(p.changed), p.start
	return w
}

// Due is the time for the next Tick, or zero if none is needed. It may be earlier than necessary.
func (p *Partition) Due() time.Time { return p.due }

// Tick ends the locks and back-offs whose time has come.
func (p *Partition) Tick(now time.Time, settings *groupconf.Settings) {
	if p.due.IsZero() || now.Before(p.due) {
		return
	}
	p.due = time.Time{} // rewrite finds the next
	p.changeAll(func(r *run) {
		switch {
		case r.until.After(now):
		case r.state == acquired:
			p.release(r, now, settings)
		case r.state == waiting:
			r.state, r.until = available, time.Time{}
		}
	})
}

// SetUnconfirmed says whether the group may have a dead-letter topic that the settings do not show yet. While it may, dead
// records await their letters, and the caller of Letters decides what becomes of them.
func (p *Partition) SetUnconfirmed(unconfirmed bool) { p.unconfirmed = unconfirmed }

// SetLogStart completes the records that retention has deleted. One that is locked can still be acknowledged, and one that
// awaits its dead letter still gets it, but neither holds later records back. Call it before each Wanted.
func (p *Partition) SetLogStart(offset int64) {
	p.logStart = max(p.logStart, offset)
	if p.logStart > p.start {
		rewrite(p, []Offsets{{p.start, p.logStart - 1}}, func(_ Offsets, r *run) {
			if r.state != acquired && r.state != archiving {
				r.finish()
			}
		})
	}
}

// Counts describes a Partition. Each number is of offsets.
type Counts struct {
	StartOffset int64
	Backlog     int64 // not complete, which includes the next three; Kafka's lag
	InFlight    int64 // acquired
	Retrying    int64 // waiting for their back-off to end
	Archiving   int64 // awaiting their dead letter
	Dead        int64 // rejected or past the delivery limit, and archived; the total since the state was created or reset
}

// Counts takes the partition's high watermark.
func (p *Partition) Counts(highWatermark int64) Counts {
	return Counts{
		StartOffset: p.start, Backlog: max(highWatermark, p.end()) - p.start - p.totals[complete],
		InFlight: p.totals[acquired], Retrying: p.totals[waiting], Archiving: p.totals[archiving], Dead: p.dead,
	}
}

// Saturated reports whether MaxIncomplete keeps new records back.
func (p *Partition) Saturated() bool { return p.incomplete() >= MaxIncomplete }

func (p *Partition) incomplete() int64 {
	return p.totals[available] + p.totals[waiting] + p.totals[acquired] + p.totals[archiving]
}

// Letters are records that await their dead letters.
type Letters struct {
	First, Last int64
	Deliveries  int16
	Rejected    bool // by the client; otherwise they reached the delivery limit
}

// HasLetters reports whether any record awaits its dead letter.
func (p *Partition) HasLetters() bool { return p.totals[archiving] > 0 }

// Letters returns the first records that await their dead letters, up to a number of them. They join the next Changes again,
// so that the caller can make sure that their state is committed before it writes the letters.
func (p *Partition) Letters(limit int64) (letters []Letters) {
	for i := 0; i < len(p.runs) && limit > 0; i++ {
		if r := p.runs[i]; r.state == archiving {
			r.Last = min(r.Last, r.First+limit-1)
			limit -= r.size()
			letters = append(letters, Letters{r.First, r.Last, r.deliveries, r.rejected})
			p.noteChange(r)
		}
	}
	return letters
}

// Archive completes those of the records from Letters that lie below an offset, once their dead letters are committed.
func (p *Partition) Archive(letters []Letters, below int64) {
	var written []Offsets
	for _, l := range letters {
		if l.First < below {
			written = append(written, Offsets{l.First, min(l.Last, below-1)})
		}
	}
	rewrite(p, written, func(_ Offsets, r *run) {
		if r.state == archiving {
			p.dead += r.size()
			r.finish()
		}
	})
}
