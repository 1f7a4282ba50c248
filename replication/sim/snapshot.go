package sim

import (
	"slices"

	"millrace/protocol/batch"
	"millrace/replication/follower"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

// snapshot is all that a leader has applied.
type snapshot struct {
	wire.SnapshotHeader
	batches         []raftlog.EntryID
	committedVoters *entry // for the observer
}

// sendSnapshot replaces the follower's log with all that is committed.
func (s *sender) sendSnapshot(replaces raftlog.EntryID) {
	r := s.l.r
	sent := &snapshot{
		SnapshotHeader:  wire.SnapshotHeader{Term: s.l.Term, Replaces: replaces, Checkpoint: raftlog.Checkpoint{Applied: r.applied}},
		batches:         slices.Clone(r.disk.batches[:r.applied.End.Ordinal]),
		committedVoters: r.world.observer.committedVoters(r),
	}
	r.tracef("sends n%d a snapshot through %d", s.Node, r.applied.Index)
	serve := func(peer *replica, answer func(bool)) { peer.download(sent, answer) }
	call(r, s.Member, serve, func(installed, _ bool) {
		switch {
		case s.ended():
		case installed:
			s.SnapshotInstalled(sent.Checkpoint.Applied)
			s.l.advance()
			s.pause(0)
		default:
			s.failed(0)
		}
	})
}

func (r *replica) wantsSnapshot(got *snapshot) bool {
	return follower.WantsSnapshot(follower.Recipient{
		Self: r.self, Log: r.view(), Term: r.record.Term, Integrity: r.integrity(), NeedsSnapshot: r.needsSnapshot(),
	}, got.SnapshotHeader)
}

func (r *replica) download(got *snapshot, answer func(installed bool)) {
	if !r.wantsSnapshot(got) {
		answer(false)
		return
	}
	r.after(r.world.diskLatency(r.disk), func() {
		r.decideMu.lock(func() {
			r.lifeMu.lock(func() {
				r.install(got, func(installed bool) {
					r.stepDown()
					r.lifeMu.unlock(r)
					r.decideMu.unlock(r)
					answer(installed)
				})
			})
		})
	})
}

// install replaces the log in one step, since the write of the record decides it and a start finishes the rest.
func (r *replica) install(got *snapshot, done func(installed bool)) {
	r.stepDown()
	if !r.wantsSnapshot(got) {
		done(false)
		return
	}
	w, d, saved := r.world, r.disk, got.Checkpoint.Applied
	r.after(max(w.diskLatency(d), d.queueEmptyAt-w.elapsed), func() {
		w.observer.installing(r, raftlog.EntryID{Index: saved.Index, Term: saved.Term}, got.committedVoters)
		if follower.SnapshotDropsEntries(r.view(), got.SnapshotHeader) {
			r.record.MarkDamaged()
			w.observer.damaged(d)
		}
		r.follower.Replace(r.view())
		r.damage = nil
		r.record.Term, r.record.Synced.End = got.Term, saved.End
		r.record.Meta = raftlog.MetaEntries{{Index: saved.Index, Term: saved.Term, Before: saved.End}}
		r.applied, r.checkpoint, r.synced = saved, saved, len(got.batches)
		d.batches, d.synced, d.stored = slices.Clone(got.batches), len(got.batches), state{r.record, saved}
		r.tracef("installs a snapshot through %d, and is %v", saved.Index, r.integrity())
		w.counts[Installs]++
		w.observer.logChanged(r.node)
		w.observer.applied(r.node, r.view().Last())
		w.provoke(r.node)
		done(true)
	})
}

// damage is a batch of a running replica's that cannot be read, until it is repaired.
type damage struct {
	offset        batch.Offset
	needsSnapshot bool // no peer's copy fits
}

func (r *replica) needsSnapshot() bool { return r.damage != nil && r.damage.needsSnapshot }

// requestProbe sends the leader a pre-vote, which it answers by probing this replica's log.
func (r *replica) requestProbe() {
	for _, b := range r.detector.views {
		if b.announced > 0 && b.announced == r.detector.announcedTerm() && b.process != r {
			serve := func(peer *replica, answer func(wire.Answer)) { answer(peer.preVote(r.self, raftlog.EntryID{})) }
			call(r, b.process.self, serve, func(wire.Answer, bool) {})
		}
	}
}
