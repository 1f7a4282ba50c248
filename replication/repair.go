package replication

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

const (
	// repairInterval paces the tries at damage that no peer could repair.
	repairInterval = 2 * time.Second
	// firstScrubDelay keeps the scrub out of a start.
	firstScrubDelay = 10 * time.Minute
)

// health is what is wrong with a replica's stored batches.
type health struct {
	toVerify      []batch.Offset // places to check
	damage        *log.Damage    // the first that the last repair could not repair
	needsSnapshot bool           // only a copy of the whole log can replace it
	quarantined   error          // why its files could not be opened; it is uninitialized until it gets such a copy
}

// Doubt has the records from an offset on checked, and repaired from another replica if they are damaged.
func (r *Replica) Doubt(offset batch.Offset) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.scheduleVerifyLocked(offset)
}

func (r *Replica) scheduleVerifyLocked(offset batch.Offset) {
	h, segment := &r.mu.health, r.log().Boundary(offset)
	for i, other := range h.toVerify {
		if r.log().Boundary(other) == segment {
			h.toVerify[i] = min(other, offset)
			return
		}
	}
	if len(h.toVerify) < raftlog.MaxDamaged {
		h.toVerify = append(h.toVerify, offset)
		signal(r.node.verifyWake)
	}
}

func (r *Replica) inspection(pace func(int64) error) log.Inspection {
	r.mu.Lock()
	defer r.mu.Unlock()
	known, end := r.mu.applied.Latest(r.mu.Meta).Epochs, r.endLocked().Offset
	return log.Inspection{Pace: pace, EpochAt: func(offset batch.Offset) int32 {
		if offset >= end {
			return -1
		}
		return known.At(offset)
	}}
}

// scrub reads a directory's records over and over, so that damage is repaired while a sound copy exists.
func (n *Node) scrub(v *dataDir) {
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
			for at, end := r.Status().Start, l.End().Offset; at < end && n.ctx.Err() == nil; {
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
		case <-n.verifyWake:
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

// repair verifies the places that may be damaged, and reports whether it is sound.
func (r *Replica) repair() bool {
	r.mu.Lock()
	l, offsets := r.log(), r.mu.health.toVerify
	r.mu.health.toVerify = nil
	r.mu.Unlock()
	if len(offsets) == 0 {
		return true
	}
	var found health
	var damaged []batch.Offset
	for _, offset := range offsets {
		damage, err := r.repairSegment(l, offset)
		switch {
		case errors.Is(err, log.ErrFailed):
			_ = r.fail(err)
			return true
		case damage != nil:
			damaged = append(damaged, damage.Offset())
			if found.damage == nil || damage.Offset() > found.damage.Offset() {
				found.damage = damage
			}
			found.needsSnapshot = found.needsSnapshot || errors.Is(err, log.ErrUnlike)
		case err != nil && !passing(err): // nothing has been learnt
			found.toVerify = append(found.toVerify, offset)
			if slices.Contains(r.Report().Damaged, offset) {
				damaged = append(damaged, offset)
			}
		}
	}
	// A replica that needs a snapshot takes no appends, and a damaged leader could never send it the whole log.
	found.needsSnapshot = found.needsSnapshot && r.leaderIsSound()
	r.noteHealth(l, found, slices.Compact(slices.Sorted(slices.Values(damaged))))
	return len(damaged)+len(found.toVerify) == 0
}

func (r *Replica) noteHealth(l *log.Log, found health, damaged []batch.Offset) {
	r.lifeMu.Lock() // an install stores a record of its own
	defer r.lifeMu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.log() != l || r.mu.closed || r.uninitializedLocked() {
		return
	}
	h, known := &r.mu.health, r.mu.health.damage
	if d := found.damage; d != nil && (known == nil || known.Offset() != d.Offset()) {
		r.logger.Error().Err(d).Int64("offset", int64(d.Offset())).
			Msg("records are damaged, and no other replica has given a sound copy of them yet; see millrace log repair")
	}
	h.toVerify = slices.Compact(slices.Sorted(slices.Values(slices.Concat(h.toVerify, found.toVerify, damaged))))
	h.damage, h.needsSnapshot = found.damage, found.needsSnapshot
	if !slices.Equal(r.mu.Damaged, damaged) {
		r.mu.Damaged = damaged
		if r.mu.storageErr == nil {
			r.putLocked(nil) // if this is lost, the scrub finds it again
		}
	}
	if known != nil || found.damage != nil {
		r.scheduleCheckLocked(0)
	}
	if known != nil && found.damage == nil && r.integrityLocked() != raftlog.Intact {
		r.background.Go(r.requestProbe) // only an append ends its suspicion
	}
}

// repairSegment returns the damage that remains, and why.
func (r *Replica) repairSegment(l *log.Log, from batch.Offset) (*log.Damage, error) {
	in := r.inspection(func(int64) error { return errors.Join(r.ctx.Err(), r.node.ctx.Err()) })
	from = max(from, r.Status().Start) // nobody reads, or need keep, what lies before
	for repaired := batch.Offset(-1); ; repaired = from {
		end, damage, err := l.Check(from, in)
		if damage == nil {
			return nil, err
		}
		from, err = r.repairFromPeers(l, damage, in)
		if err != nil || from <= repaired {
			return damage, err
		}
		r.sampled.Warn().Err(damage).Int64("from", int64(damage.Offset())).Int64("to", int64(from-1)).Msg("mended damaged records from another replica")
		if from == end {
			return nil, nil
		}
	}
}

// repairFromPeers returns how far it got.
func (r *Replica) repairFromPeers(l *log.Log, damage *log.Damage, in log.Inspection) (batch.Offset, error) {
	r.mu.Lock()
	members := r.membersLocked().All()
	r.mu.Unlock()
	request, _ := json.Marshal(wire.Call{Group: r.options.Group, Offset: damage.Offset()}) // numbers and strings
	ctx, cancel := context.WithTimeout(r.node.ctx, time.Minute)
	defer cancel()
	failures := ErrNoSoundCopy
	for _, member := range members {
		reply, err := r.node.mesh.Call(ctx.Done(), member, transport.Bulk, kindRead, request, vfs.Range{})
		if err != nil || len(reply) == 0 {
			continue
		}
		next, err := l.Mend(damage, log.Copy{Compacted: reply[0] != 0, Batches: reply[1:]}, in)
		if err == nil {
			return next, nil
		}
		failures = errors.Join(failures, err)
	}
	return damage.Offset(), failures
}

// readForPeer gives a byte that says whether compaction has been there, and then batches. They need
// not be committed: the peer checks them, and an offset with an epoch names one batch everywhere.
func (r *Replica) readForPeer(offset batch.Offset) (reply []byte, err error) {
	l := r.log()
	if offset < l.Start().Offset {
		return []byte{1}, nil
	}
	for _, maxBytes := range []int64{chunkBytes, 0} { // the file may have been cut short further on
		var span log.Span
		span, err = l.Span(offset, log.Bounds{Limit: l.End().Offset, MaxBytes: maxBytes, AtLeastOne: true})
		if err != nil || span.Length == 0 {
			return nil, err
		}
		reply = make([]byte, 1+span.Length)
		err = span.Read(reply[1:])
		if span.Release(); err == nil {
			break
		}
	}
	if offset < l.Compaction().Sparse {
		reply[0] = 1
	}
	return reply, err
}

func (r *Replica) soundLeader() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.leader != nil && len(r.mu.Damaged) == 0
}

// askLeader takes silence for a refusal.
func (r *Replica) askLeader(kind transport.Kind) bool {
	leader, _ := r.node.mesh.Leader(r.options.Group)
	if leader == NoNode || leader == r.node.self.Node {
		return false
	}
	ctx, cancel := context.WithTimeout(r.ctx, repairInterval)
	defer cancel()
	a, err := r.call(ctx.Done(), r.node.mesh.Peer(leader).Member, kind, wire.Call{})
	return err == nil && a.Granted
}

func (r *Replica) leaderIsSound() bool { return r.askLeader(kindSound) }

// requestProbe sends the leader a pre-vote, only because a leader answers one by probing the sender's log.
func (r *Replica) requestProbe() { r.askLeader(kindPreVote) }

// DoubtFile is Doubt for the segment that an error names, unless that is known to be damaged.
func (r *Replica) DoubtFile(err error) {
	dir, message, known := r.volume.ReplicaDir(r.options.Group), err.Error(), r.Report().Damaged
	for _, s := range r.log().Segments() {
		inside := func(offset batch.Offset) bool { return s.Start.Offset <= offset && offset < s.End.Offset }
		if !slices.ContainsFunc(known, inside) && strings.Contains(message, log.SegmentPath(dir, s.Start.Offset)) {
			r.Doubt(s.Start.Offset)
		}
	}
}
