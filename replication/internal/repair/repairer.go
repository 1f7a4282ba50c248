// Package repair finds damaged batches in a running replica's segments, and replaces them in place by another
// replica's copies. Where no copy fits, the replica asks its leader for a snapshot.
//
// Reads, senders and the scrub only report places to verify. One goroutine of the node's does the work, with Repair.
package repair

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/internal/base"
	"millrace/replication/internal/remote"
	"millrace/replication/internal/schedule"
	"millrace/replication/internal/storage"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

const (
	// RetryInterval is the pause between tries at damage that no peer could repair.
	RetryInterval = 2 * time.Second
	// copyBytes is about the most that a peer sends for one request.
	copyBytes = 1 << 20
)

// ErrNoGoodCopy reports damaged records that no other replica has been able to replace.
var ErrNoGoodCopy = errors.New("no other replica has a sound copy")

// Health is what is wrong with a replica's stored batches.
type Health struct {
	Damage        *log.Damage    // the highest place that the last repair left damaged, or nil
	NeedsSnapshot bool           // only a snapshot can replace it
	toVerify      []batch.Offset // at most one for each segment
}

// Repairer is one replica's.
type Repairer struct {
	base   *base.Replica
	store  *storage.Storage
	checks *schedule.Schedule
	wake   chan<- struct{}
	Health // guarded by the replica's Mu
}

// New begins with the damage that the replica's record lists. It signals wake when Repair has more to do.
func New(b *base.Replica, s *storage.Storage, checks *schedule.Schedule, wake chan<- struct{}) Repairer {
	return Repairer{b, s, checks, wake, Health{toVerify: slices.Clone(s.Damaged)}}
}

// Verify has the segment that holds an offset checked from there on, and repaired if it is damaged.
func (r *Repairer) Verify(offset batch.Offset) {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	r.VerifyLocked(offset)
}

// VerifyLocked is Verify under the lock.
func (r *Repairer) VerifyLocked(offset batch.Offset) {
	l := r.store.Log()
	segment := l.SegmentStart(offset)
	for i, other := range r.toVerify {
		if l.SegmentStart(other) == segment {
			r.toVerify[i] = min(other, offset)
			return
		}
	}
	if len(r.toVerify) < raftlog.MaxDamaged {
		r.toVerify = append(r.toVerify, offset)
		base.Signal(r.wake)
	}
}

// VerifyFile is Verify for the segment whose path an error carries, unless that is already known to be damaged.
func (r *Repairer) VerifyFile(err error) {
	dir, known := r.store.Dir.ReplicaDir(r.base.Group), r.recorded()
	for _, s := range r.store.Log().Segments() {
		inside := func(offset batch.Offset) bool { return s.Start.Offset <= offset && offset < s.End.Offset }
		if !slices.ContainsFunc(known, inside) && isAbout(err, log.SegmentPath(dir, s.Start.Offset)) {
			r.Verify(s.Start.Offset)
		}
	}
}

// isAbout reports whether an error concerns the segment at a path. For a failed read the extension does not count: a
// compacted segment stays open under the temporary name with which it was written.
func isAbout(err error, segment string) bool {
	stem := strings.TrimSuffix(segment, filepath.Ext(segment))
	if corrupt, ok := errors.AsType[*log.CorruptError](err); ok && strings.HasPrefix(corrupt.Path, stem) {
		return true
	}
	failed, ok := errors.AsType[*fs.PathError](err)
	return ok && (failed.Path == segment || failed.Op == "read" && strings.HasPrefix(failed.Path, stem))
}

// recorded is where the replica's record says that damage waits for a repair.
func (r *Repairer) recorded() []batch.Offset {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	return r.store.Damaged
}

// start is the log start offset. Nobody reads, or need keep, what lies before it.
func (r *Repairer) start() batch.Offset {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	return r.store.Applied.Start
}

// Inspection tells the log which leader epoch each batch must have. pace may be nil.
func (r *Repairer) Inspection(pace func(int64) error) log.VerifyOptions {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	known, end := r.store.Applied.Latest(r.store.Meta).Epochs, r.store.EndLocked().Offset
	return log.VerifyOptions{Pace: pace, EpochAt: func(offset batch.Offset) int32 {
		if offset >= end {
			return -1
		}
		return known.At(offset)
	}}
}

// Read is a consumer's read, which starts a repair if it meets damage. See replication.Replica.Read.
func (r *Repairer) Read(from batch.Offset, bounds log.Bounds) (log.Span, error) {
	l := r.store.Log()
	span, err := l.VerifiedSpan(from, bounds, func() log.VerifyOptions { return r.Inspection(nil) })
	refused, damaged := errors.AsType[*log.DamagedBatchError](err)
	if !damaged {
		return span, err
	}
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	// A repair stops at the first damage in a segment that it cannot repair, and keeps trying that.
	stopped := r.Damage != nil && slices.ContainsFunc(r.store.Damaged, func(at batch.Offset) bool {
		return at <= from && l.SegmentStart(at) == l.SegmentStart(from)
	})
	if !stopped {
		r.VerifyLocked(refused.From)
	}
	if stopped && !r.NeedsSnapshot || r.store.OnlyVoterLocked() {
		err = fmt.Errorf("%w; %w", err, ErrNoGoodCopy)
	}
	return span, err
}

// Scrub reads the whole log, so that damage is found while an undamaged copy exists.
func (r *Repairer) Scrub(ctx context.Context, pace func(size int64) error) {
	l := r.store.Log()
	for at, end := r.start(), l.End().Offset; at < end && ctx.Err() == nil; {
		next, damage, err := l.Verify(at, r.Inspection(pace))
		if damage != nil {
			r.Verify(damage.Offset())
		}
		if err != nil && !errors.Is(err, log.ErrOutOfRange) {
			return
		}
		at = max(next, at+1, l.Start().Offset)
	}
}

// Repair checks the places given to Verify and repairs what it can. Unless it is done, call it after RetryInterval.
func (r *Repairer) Repair(ctx context.Context) (done bool) {
	r.base.Mu.Lock()
	l, offsets := r.store.Log(), r.toVerify
	r.toVerify = nil
	r.base.Mu.Unlock()
	if len(offsets) == 0 {
		return true
	}
	var found Health
	var damaged []batch.Offset
	for _, offset := range offsets {
		damage, err := r.repairSegment(ctx, l, offset)
		switch {
		case errors.Is(err, log.ErrFailed):
			_ = r.store.Fail(err)
			return true
		case damage != nil:
			damaged = append(damaged, damage.Offset())
			if found.Damage == nil || damage.Offset() > found.Damage.Offset() {
				found.Damage = damage
			}
			found.NeedsSnapshot = found.NeedsSnapshot || errors.Is(err, log.ErrCopyDiffers)
		case err != nil && !storage.IsTransient(err): // nothing has been learnt
			found.toVerify = append(found.toVerify, offset)
			if slices.Contains(r.recorded(), offset) {
				damaged = append(damaged, offset)
			}
		}
	}
	// A replica that needs a snapshot takes no appends, and a damaged leader could never send it one.
	found.NeedsSnapshot = found.NeedsSnapshot && r.askLeader(remote.KindIsUndamaged)
	r.setHealth(l, found, slices.Compact(slices.Sorted(slices.Values(damaged))))
	return len(damaged)+len(found.toVerify) == 0
}

// setHealth takes the outcome of a repair, unless the log has been replaced meanwhile.
func (r *Repairer) setHealth(l *log.Log, found Health, damaged []batch.Offset) {
	r.base.LifeMu.Lock() // an install stores a record of its own
	defer r.base.LifeMu.Unlock()
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	if r.store.Log() != l || r.base.Closed || r.store.ViewLocked().Uninitialized() {
		return
	}
	known := r.Damage
	if d := found.Damage; d != nil && (known == nil || known.Offset() != d.Offset()) {
		r.base.Logger.Error().Err(d).Int64("offset", int64(d.Offset())).
			Msg("records are damaged, and no other replica has given a sound copy of them yet; see millrace log repair")
	}
	found.toVerify = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.toVerify, found.toVerify, damaged))))
	r.Health = found
	if !slices.Equal(r.store.Damaged, damaged) {
		r.store.SetDamagedLocked(damaged)
	}
	if known != nil || found.Damage != nil {
		r.checks.NowLocked()
	}
	if known != nil && found.Damage == nil && r.store.IntegrityLocked() != raftlog.Intact {
		r.base.Background.Go(r.RequestProbe) // only an append makes the replica intact again
	}
}

// repairSegment returns the damage that remains, and why.
func (r *Repairer) repairSegment(ctx context.Context, l *log.Log, from batch.Offset) (*log.Damage, error) {
	in := r.Inspection(func(int64) error { return errors.Join(r.base.Ctx.Err(), ctx.Err()) })
	from = max(from, r.start())
	for repaired := batch.Offset(-1); ; repaired = from {
		end, damage, err := l.Verify(from, in)
		if damage == nil {
			return nil, err
		}
		from, err = r.repairFromPeers(ctx, l, damage, in)
		if err != nil || from <= repaired {
			return damage, err
		}
		r.base.Sampled().Warn().Err(damage).Int64("from", int64(damage.Offset())).Int64("to", int64(from-1)).
			Msg("repaired damaged records from another replica")
		if from == end {
			return nil, nil
		}
	}
}

// repairFromPeers returns the offset up to which it has repaired.
func (r *Repairer) repairFromPeers(ctx context.Context, l *log.Log, damage *log.Damage, in log.VerifyOptions) (batch.Offset, error) {
	r.base.Mu.Lock()
	members := r.store.MembersLocked().All()
	r.base.Mu.Unlock()
	request, _ := json.Marshal(wire.Call{Group: r.base.Group, Offset: damage.Offset()}) // numbers and strings cannot fail
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	failures := ErrNoGoodCopy
	for _, member := range members {
		reply, err := r.base.Remote.Call(ctx.Done(), member, transport.Bulk, remote.KindRead, request, vfs.Range{})
		if err != nil || len(reply) == 0 {
			continue
		}
		next, err := l.Repair(damage, log.Copy{Compacted: reply[0] != 0, Batches: reply[1:]}, in)
		if err == nil {
			return next, nil
		}
		failures = errors.Join(failures, err)
	}
	return damage.Offset(), failures
}

// ReadForPeer answers remote.KindRead with a byte that says whether the offset has been compacted, and then batches.
// They need not be committed: the peer checks them, and an offset with an epoch names the same batch everywhere.
func ReadForPeer(l *log.Log, offset batch.Offset) (reply []byte, err error) {
	if offset < l.Start().Offset {
		return []byte{1}, nil
	}
	for _, maxBytes := range []int64{copyBytes, 0} { // the file may have been cut short further on
		var span log.Span
		span, err = l.Span(offset, log.Bounds{Limit: l.End().Offset, MaxBytes: maxBytes, AtLeastOne: true})
		if err != nil || span.Length == 0 {
			return nil, err
		}
		reply = make([]byte, 1+span.Length)
		err = span.Read(reply[1:])
		span.Release()
		if err == nil {
			break
		}
	}
	if offset < l.Compaction().Sparse {
		reply[0] = 1
	}
	return reply, err
}

// RequestProbe sends the leader a pre-vote, only because a leader answers one by probing the sender's log.
func (r *Repairer) RequestProbe() { r.askLeader(remote.KindPreVote) }

// askLeader takes silence for a refusal.
func (r *Repairer) askLeader(kind transport.Kind) (granted bool) {
	leader, _ := r.base.Leader()
	if leader == membership.NoNode || leader == r.base.Self().Node {
		return false
	}
	ctx, cancel := context.WithTimeout(r.base.Ctx, RetryInterval)
	defer cancel()
	a, err := r.base.Call(ctx.Done(), r.base.Remote.Mesh.Peer(leader).Member, kind, wire.Call{})
	return err == nil && a.Granted
}
