package replication

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/transport"
)

const (
	// repairInterval paces the tries at damage that no peer could mend.
	repairInterval = 2 * time.Second
	// firstScrubDelay keeps the scrub out of a start.
	firstScrubDelay = 10 * time.Minute
	// damagedTurn is how long a damaged replica leaves to the sound ones to get elected.
	damagedTurn = 5 * time.Second
)

// health is what is wrong with a replica's stored batches.
type health struct {
	doubts  []batch.Offset // places to check
	damage  *log.Damage    // the first that the last repair could not mend
	stale   bool           // only a copy of the whole log can replace it
	shelved error          // why its files could not be opened; it is blank until it gets such a copy
}

// maxDoubts bounds the places that wait for a check. The scrub finds the rest again.
const maxDoubts = 64

// Doubt has the records from an offset on checked, and mended from another replica if they are damaged.
func (r *Replica) Doubt(offset batch.Offset) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.doubtLocked(offset)
}

func (r *Replica) doubtLocked(offset batch.Offset) {
	h, segment := &r.mu.health, r.log().Boundary(offset)
	for i, other := range h.doubts {
		if r.log().Boundary(other) == segment {
			h.doubts[i] = min(other, offset)
			return
		}
	}
	if len(h.doubts) < maxDoubts {
		h.doubts = append(h.doubts, offset)
		signal(r.node.doubted)
	}
}

func (r *Replica) inspection(pace func(int64) error) log.Inspection {
	r.mu.Lock()
	defer r.mu.Unlock()
	known, end := r.mu.applied, r.endLocked().Offset
	for _, s := range r.mu.Sides[r.mu.Sides.governing(known.Index)+1:] {
		known.applySide(s)
	}
	return log.Inspection{Pace: pace, EpochAt: func(offset batch.Offset) int32 {
		if i := known.Epochs.holding(offset); i >= 0 && offset < end {
			return known.Epochs[i].Epoch
		}
		return -1
	}}
}

// scrub reads a directory's records over and over, since nothing else looks at what sendfile sends.
func (n *Node) scrub(v *volume) {
	limiter := rate.NewLimiter(rate.Limit(n.options.ScrubBytesPerSec), chunkBytes)
	pace := func(size int64) error { return limiter.WaitN(n.ctx, int(min(size, chunkBytes))) }
	for pause := min(firstScrubDelay, n.options.ScrubInterval); ; pause = n.options.ScrubInterval {
		select {
		case <-time.After(pause):
		case <-n.ctx.Done():
			return
		}
		for _, r := range n.replicasOn(v) {
			l := r.log()
			for at, end := l.Start().Offset, l.End().Offset; at < end && n.ctx.Err() == nil; {
				next, damage, err := l.Check(at, r.inspection(pace))
				if damage != nil {
					r.Doubt(damage.Offset())
				}
				if err != nil && !errors.Is(err, log.ErrOutOfRange) {
					break
				}
				at = max(next, at+1, l.Start().Offset)
			}
		}
	}
}

func (n *Node) repairAll() {
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case <-n.doubted:
		case <-retry:
		case <-n.ctx.Done():
			return
		}
		retry = nil
		for _, r := range n.replicas() {
			if !r.repair() {
				retry = time.After(repairInterval)
			}
		}
	}
}

// repair settles the replica's doubts, and reports whether it is sound.
func (r *Replica) repair() bool {
	r.mu.Lock()
	doubts, known := r.mu.health.doubts, r.mu.health.damage
	r.mu.health.doubts = nil
	r.mu.Unlock()
	if len(doubts) == 0 {
		return true
	}
	var worst *log.Damage
	var left []batch.Offset
	for _, offset := range doubts {
		if damage := r.mendSegment(offset); damage != nil {
			if left = append(left, damage.Offset()); worst == nil || damage.Offset() > worst.Offset() {
				worst = damage
			}
		}
	}
	if worst != nil && (known == nil || known.Offset() != worst.Offset()) {
		r.logger.Error().Err(worst).Int64("offset", int64(worst.Offset())).
			Msg("records are damaged, and no other replica has given a sound copy of them yet; see millrace log repair")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h := &r.mu.health
	h.doubts, h.damage, h.stale = append(h.doubts, left...), worst, worst != nil && !worst.Mendable()
	if (worst != nil || known != nil) && !r.mu.closed && !r.blankLocked() {
		if r.mu.Damaged = left; r.mu.trouble == nil {
			r.putLocked(nil) // if this is lost, the scrub finds it again
		}
		r.attendLocked(0)
	}
	return worst == nil
}

// mendSegment returns the damage that remains.
func (r *Replica) mendSegment(from batch.Offset) *log.Damage {
	l, in := r.log(), r.inspection(func(int64) error { return errors.Join(r.ctx.Err(), r.node.ctx.Err()) })
	for end := batch.Offset(-1); from != end; {
		var damage *log.Damage
		if end, damage, _ = l.Check(from, in); damage == nil { // or the records have gone
			return nil
		}
		if from = r.mend(l, damage, in); from == damage.Offset() {
			return damage
		}
		r.noisy.Warn().Err(damage).Int64("from", int64(damage.Offset())).Int64("to", int64(from-1)).Msg("mended damaged records from another replica")
	}
	return nil
}

// mend returns how far it got.
func (r *Replica) mend(l *log.Log, damage *log.Damage, in log.Inspection) batch.Offset {
	r.mu.Lock()
	members := r.membersLocked().all()
	r.mu.Unlock()
	request, _ := json.Marshal(call{Group: r.options.Group, Offset: damage.Offset()}) // numbers and strings
	ctx, cancel := context.WithTimeout(r.node.ctx, time.Minute)
	defer cancel()
	for i := 0; i < len(members) && damage.Mendable(); i++ {
		if copies, err := r.node.mesh.Call(ctx.Done(), members[i], transport.Bulk, kindRead, request, vfs.Range{}); err == nil {
			if next, err := l.Mend(damage, copies, in); err == nil {
				return next
			}
		}
	}
	return damage.Offset()
}

// readForPeer gives committed batches as they were first written. The peer checks them.
func (r *Replica) readForPeer(offset batch.Offset) ([]byte, error) {
	l := r.log()
	span, err := l.Span(offset, log.Bounds{Limit: r.Status().HighWatermark, MaxBytes: chunkBytes, AtLeastOne: true})
	defer span.Release()
	if err != nil || span.Length == 0 || offset < l.Compaction().Sparse {
		return nil, errors.Join(err, log.ErrOutOfRange)
	}
	data := make([]byte, span.Length)
	return data, span.Read(data)
}

// unfitToLeadLocked is true where the damage lies among entries that only this replica may have, and
// that it could never commit.
func (r *Replica) unfitToLeadLocked() bool {
	damage := r.mu.health.damage
	return damage != nil && damage.Offset() >= r.mu.applied.End.Offset && !r.membersLocked().onlyVoter(r.node.self)
}

// shelve leaves files that cannot be opened as they are, and makes the replica a blank one with its
// term and vote, to which a leader will send the log.
func (r *Replica) shelve(stored record, cause error) {
	r.logger.Error().Err(cause).Msg("the replica's files are damaged; waiting for a leader's copy to replace them")
	blank, none := genesis(Membership{}, lostEra)
	blank.Term, blank.VoteTerm, blank.VoteFor, blank.Volume = stored.Term, stored.VoteTerm, stored.VoteFor, stored.Volume
	r.files.Store(log.Closed())
	r.mu.record, r.mu.applied, r.mu.checkpointed, r.mu.uncommitted, r.mu.health.shelved = blank, none.progress, progress{}, nil, cause
}

// askForLog has an idle leader look at this replica again, by the way that a candidate would.
func (r *Replica) askForLog() {
	if leader, _ := r.node.mesh.Leader(r.options.Group); leader != NoNode {
		ctx, cancel := context.WithTimeout(r.ctx, repairInterval)
		defer cancel()
		_, _ = r.call(ctx.Done(), r.node.mesh.Peer(leader).Member, kindPreVote, call{}) // the next repair asks again
	}
}

// DoubtFile is Doubt for the segment that an error names, if it names one.
func (r *Replica) DoubtFile(err error) {
	dir, message := r.volume.replicaDir(r.options.Group), err.Error()
	for _, s := range r.log().Segments() {
		if strings.Contains(message, log.SegmentPath(dir, s.Start.Offset)) {
			r.Doubt(s.Start.Offset)
		}
	}
}
