package compact

import (
	"math"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
)

// Options configure Run.
type Options struct {
	MemoryBytes int64
	// Aborted reports whether a batch belongs to an aborted transaction. Nil means that none was aborted.
	Aborted func(batch.Header) bool
	// Proceed is called often. Its error ends the pass.
	Proceed func() error
	// Swap calls commit, unless it returns an error.
	Swap func(commit func() error) error
}

// Result counts a pass's records.
type Result struct{ Records, Kept int64 }

// pass is a Job being run.
type pass struct {
	*Job
	Options
	Result
	keys      *keys
	summaries []summary
	// open has the producers whose current transaction has surviving records, so that its marker must survive too.
	open            map[int64]bool
	freshTombstones bool
	out             *log.Rewrite
}

// summary is what the first reading learns of a segment.
type summary struct {
	first, end int64 // the numbers of its records
	mayExpire  bool  // it has tombstones or transactions
}

// Run carries the pass out. After an error the log is consistent, and may be compacted in part.
func (j *Job) Run(options Options) (Result, error) {
	expected := j.before.Records + int64(j.End().Offset-max(j.clean, j.segments[0].Start.Offset))
	p := &pass{Job: j, Options: options, keys: newKeys(options.MemoryBytes, expected, j.l.Scratch), open: map[int64]bool{}}
	defer p.keys.close()
	err := vfs.CatchFault(func() error {
		if err := p.findSuperseded(); err != nil {
			return err
		}
		return p.rewrite()
	})
	if p.out != nil {
		p.out.Close()
	}
	if err == nil {
		err = j.l.NotePasses(j.passes(p.freshTombstones), p.Kept)
	}
	return p.Result, err
}

// anySize is the limit on what a batch may expand to. It was checked when it was produced.
const anySize = math.MaxInt32

func (p *pass) aborted(h batch.Header) bool {
	return p.Aborted != nil && h.Transactional() && !h.Control() && p.Aborted(h)
}

func (p *pass) findSuperseded() error {
	for _, segment := range p.segments {
		s := summary{first: p.Records}
		err := p.l.EachBatch(segment, func(b batch.Batch, h batch.Header) error {
			if err := p.Proceed(); err != nil {
				return err
			}
			s.mayExpire = s.mayExpire || h.Transactional()
			if h.Control() || p.aborted(h) {
				p.Records += int64(h.RecordCount)
				return nil
			}
			return b.EachRecord(h, anySize, func(r batch.Record) error {
				p.Records++
				s.mayExpire = s.mayExpire || r.Value == nil
				if r.Key == nil {
					return p.keys.superseded.set(p.Records - 1) // from before the topic was compacted; Kafka drops it too
				}
				return p.keys.add(r.Key, p.Records-1)
			})
		})
		if err != nil {
			return err
		}
		s.end = p.Records
		p.summaries = append(p.summaries, s)
	}
	return p.keys.finish(p.Proceed)
}

// rewrite merges neighbours while they fit a segment, and leaves alone a large one that would not change.
func (p *pass) rewrite() error {
	var last log.Extent // the last segment that out replaces
	var end trailer
	for i, segment := range p.segments {
		s := p.summaries[i]
		unchanged := segment.Size >= p.policy.SegmentBytes/2 && !s.mayExpire && !p.anySuperseded(s)
		if p.out != nil && (unchanged || !p.fits(segment)) {
			if err := p.commit(last, end); err != nil {
				return err
			}
		}
		if unchanged {
			p.Kept += s.end - s.first
			continue
		}
		var err error
		if p.out == nil {
			if p.out, err = p.l.BeginRewrite(segment); err != nil {
				return err
			}
		}
		if end, err = p.copySurvivors(segment, s.first); err != nil {
			return err
		}
		last = segment
	}
	if p.out == nil {
		return nil
	}
	return p.commit(last, end)
}

func (p *pass) anySuperseded(s summary) bool {
	for n := s.first; n < s.end; n++ {
		if p.keys.superseded.has(n) {
			return true
		}
	}
	return false
}

func (p *pass) fits(next log.Extent) bool {
	written := p.out.Extent()
	return written.Size+next.Size <= p.policy.SegmentBytes && next.End.Offset-written.Start.Offset <= math.MaxInt32
}

// trailer is a segment's last batch, if nothing is left of it. It is written, empty, only at the end
// of a new segment, so that a consumer can step over the gap.
type trailer struct {
	data   batch.Batch
	header batch.Header
}

func (p *pass) copySurvivors(segment log.Extent, number int64) (end trailer, err error) {
	err = p.l.EachBatch(segment, func(b batch.Batch, h batch.Header) error {
		if err := p.Proceed(); err != nil {
			return err
		}
		aborted := p.aborted(h)
		b, kept, err := b.Filter(h, anySize, func(r batch.Record) bool {
			number++
			return !aborted && !p.keys.superseded.has(number-1) && p.stillNeeded(h, r)
		})
		if h.Control() {
			delete(p.open, h.ProducerID)
		} else if h.Transactional() && kept.RecordCount > 0 {
			p.open[h.ProducerID] = true
		}
		p.Kept += int64(kept.RecordCount)
		switch {
		case err != nil:
			return err
		case kept.RecordCount > 0:
			return p.out.Write(b, kept, segment)
		case h.NextOffset() == segment.End.Offset:
			end = trailer{append(batch.Batch(nil), b...), kept}
		}
		return nil
	})
	return end, err
}

// stillNeeded decides on a record that nothing supersedes. A marker expires like a tombstone, once nothing of
// its transaction is left.
func (p *pass) stillNeeded(h batch.Header, r batch.Record) bool {
	switch {
	case h.Control() && p.open[h.ProducerID], !h.Control() && r.Value != nil:
		return true
	case r.Offset < p.expired:
		return false
	}
	p.freshTombstones = p.freshTombstones || !p.expiryScheduled(r.Offset)
	return true
}

// expiryScheduled reports whether an earlier pass already has the tombstone at an offset down to expire.
func (p *pass) expiryScheduled(offset batch.Offset) bool {
	for _, earlier := range p.before.Passes {
		if earlier.Tombstones && earlier.End > offset {
			return true
		}
	}
	return false
}

func (p *pass) commit(last log.Extent, end trailer) error {
	out := p.out
	defer out.Close()
	p.out = nil
	if end.data != nil {
		if err := out.Write(end.data, end.header, last); err != nil {
			return err
		}
	}
	if err := out.Sync(); err != nil {
		return err
	}
	return p.Swap(func() error { return out.Commit(last) })
}
