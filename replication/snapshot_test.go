package replication

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/internal/snapshot"
	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

// leaveBehind stops node 3, and moves the leader's compacted index past its log.
func leaveBehind(c *cluster) (values []string) {
	values = numbered("v", 20)
	write(c.t, c.replica(1), values[:2]...)
	c.converge(values[:2])
	c.crash(3)
	write(c.t, c.replica(1), values[2:10]...)
	trim(c.t, c.replica(1))
	write(c.t, c.replica(1), values[10:]...)
	return values
}

func (c *cluster) transfers(from, to NodeID) int64 { return c.proxy(from, to).dials[streamLane].Load() }

func TestFollowerBehindTheCompactedIndexIsSentOneSnapshot(t *testing.T) {
	c := newCluster(t, 3)
	values := leaveBehind(c)
	c.start(3)
	c.converge(values)
	c.cutPower(3)
	c.start(3)
	write(t, c.elect(3), "last")
	c.converge(append(values, "last"))
	if got := c.transfers(1, 3); got != 1 {
		t.Fatalf("%d transfers", got)
	}
}

func TestDifferingCompactedIndexesNeedNoSnapshot(t *testing.T) {
	c := newCluster(t, 3)
	values := numbered("v", 15)
	write(t, c.replica(1), values[:14]...)
	c.converge(values[:14])
	r := c.replica(3)
	r.Configure(testOptions().Limits, log.Retention{Millis: -1, Bytes: 0}, Flush{})
	syncAll(c.node(3))
	if compactedAt := locked(r, func() raftlog.MetaEntry { return r.store.Meta[0] }); compactedAt.Before.Offset != 14 {
		t.Fatalf("the compacted index is %+v", compactedAt)
	}
	// The leader starts again from an entry that the follower has dropped.
	leader := c.replica(1)
	locked(leader, func() time.Duration {
		l, view := leader.role.leader, leader.store.ViewLocked()
		early := wire.AppendReply{Result: wire.Mismatched, TermEnds: []raftlog.EntryID{view.Meta.ID(3)}}
		return l.HandleReply(l.Follower(member(3)), view, tracker.Task{}, 0, early)
	})
	write(t, c.replica(1), values[14])
	c.converge(values)
	write(t, c.elect(3), "last")
	c.converge(append(values, "last"))
	if got := c.transfers(1, 3) + c.transfers(3, 1) + c.transfers(3, 2); got != 0 {
		t.Fatalf("%d transfers", got)
	}
}

func TestDamagedFilesAreRefused(t *testing.T) {
	for name, position := range map[string]int{"a record": -2, "the last epoch": -71 + 13} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 3)
			values := leaveBehind(c)
			path := log.SegmentPath(c.node(1).volumes.Own().ReplicaDir(testGroup), c.replica(1).store.Log().Tail().Start.Offset)
			position += int(c.replica(1).store.Log().Tail().Size)
			flip(t, path, position)
			c.start(3)
			eventually(t, "the leader has tried again", func() bool { return c.transfers(1, 3) > 1 })
			if report := c.replica(3).Report(); report.End != 2 || report.Failure != "" {
				t.Fatalf("got %+v", report)
			}
			flip(t, path, position)
			c.converge(values)
		})
	}
}

func TestFailingTransfersBackOff(t *testing.T) {
	c := newCluster(t, 3)
	leaveBehind(c)
	c.cut(1, 3, streamLane)
	c.start(3)
	r := c.replica(1)
	eventually(t, "a snapshot has failed", func() bool { return c.transfers(1, 3) > 0 })
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	l, view := r.role.leader, r.store.ViewLocked()
	p, behind := l.Follower(member(3)), wire.AppendReply{Result: wire.Mismatched, TermEnds: []raftlog.EntryID{entryID(1, 0)}}
	first := l.Failed(p)
	l.HandleReply(p, view, tracker.Task{}, 0, behind) // a probe that is answered does not end the doubling
	if second := l.Failed(p); second != min(2*first, time.Second) {
		t.Fatalf("it pauses for %v and then for %v", first, second)
	}
}

func TestStaleSnapshotIsRefused(t *testing.T) {
	c := newSoleFollower(t)
	c.diverge()
	r := c.replica(2)
	fresh := wire.SnapshotHeader{Group: testGroup, Term: 3, Replaces: entryID(14, 3)}
	fresh.Checkpoint.Index, fresh.Checkpoint.Term = 30, 3
	wantError(t, r.role.expectSnapshot(wire.SnapshotHeader{Group: testGroup, Term: 2, Replaces: fresh.Replaces}), errStaleSnapshot)
	must(t, r.role.expectSnapshot(fresh))
	c.send(wire.AppendRequest{Term: 3, Prev: entryID(14, 3)}, wire.Accepted, "acknowledged during the download")
	wantError(t, r.role.install(fresh, log.Extent{}), errStaleSnapshot)
	c.send(wire.AppendRequest{Term: 3, Prev: entryID(15, 3)}, wire.Accepted, "it still runs")
}

func TestCrashDuringAnInstall(t *testing.T) {
	for name, decided := range map[string]bool{"before the decision": false, "before the move": true} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 3)
			values := leaveBehind(c)
			c.isolate(3)
			c.start(3)
			leader, r := c.replica(1), c.replica(3)
			o := wire.SnapshotHeader{Group: testGroup, Term: leader.Report().Term, Checkpoint: locked(leader, func() raftlog.Checkpoint {
				return raftlog.Checkpoint{Applied: leader.store.Applied, Machine: leader.store.Machine.Snapshot()()}
			})}
			near, far := net.Pipe()
			sent := make(chan error, 1)
			go func() {
				sent <- snapshot.Send(near, leader.store.Log(), o, func(int64) error { return nil }, func(batch.Offset) {})
			}()
			o, err := wire.ReadFrame[wire.SnapshotHeader](far)
			must(t, err)
			incoming := r.store.Dir.IncomingPath(testGroup)
			synced, err := snapshot.Download(t.Context(), far, o, r.store.Dir, r.base.Logger)
			must(t, err)
			far.Close()
			<-sent
			want := values[:2]
			if saved := o.Checkpoint; decided {
				stored := raftlog.Record{
					Term: o.Term, Synced: synced, Incoming: true,
					Meta: raftlog.MetaEntries{{Index: saved.Index, Term: saved.Term, Before: saved.End}},
				}
				must(t, r.node.storage.DB.PutReplica(testGroup, stored, saved).Wait())
				want = values
			}
			c.crash(3)
			c.start(3)
			if _, err := os.Stat(incoming); err == nil || int(c.replica(3).Status().End) != len(want) {
				t.Fatalf("got %+v, and %v for the download", c.replica(3).Status(), err)
			}
			c.heal()
			c.converge(values)
		})
	}
}

func TestCatchUpIsThrottledUnlessACommitNeedsIt(t *testing.T) {
	c := planCluster(t, 3)
	c.options[1].Peering.CatchUpBytesPerSec = 1 << 30
	c.bootstrap()
	c.crash(3)
	values := numbered("v", 10)
	write(t, c.replica(1), values[:3]...)
	c.start(3)
	c.converge(values[:3])
	if c.proxy(1, 3).writes[transport.Bulk].Load() == 0 {
		t.Fatal("the backlog took the live lane")
	}

	throttle := c.node(1).leaders.Throttle
	throttle.SetLimit(0.001)
	must(t, throttle.WaitN(t.Context(), int(throttle.Tokens())))
	c.crash(3)
	write(t, c.replica(1), values[3:6]...)
	c.start(3)
	eventually(t, "the sender waits for the throttle", func() bool { return throttle.Tokens() < 0 })
	write(t, c.replica(1), values[6:9]...)
	if end := c.replica(3).Status().End; end != 3 {
		t.Fatalf("the follower has reached %d", end)
	}
	c.crash(2)
	write(t, c.replica(1), values[9])
	c.converge(values)
}

func TestFailedWriteTakesAReplicaOutUntilItCanRejoin(t *testing.T) {
	for name, id := range map[string]NodeID{"leader": 1, "follower": 2} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 3)
			values := numbered("v", 5)
			write(t, c.replica(1), values[:4]...)
			c.converge(values[:4])
			obstacle := filepath.Join(c.node(id).volumes.Own().ReplicaDir(testGroup), "00000000000000000004.log")
			must(t, os.Mkdir(obstacle, 0o700))
			if id == 1 {
				_, err := c.replica(1).Append(newBatch("refused"))
				wantError(t, err, ErrStorage)
			}
			write(t, c.leader(c.others(id)...), values[4])
			eventually(t, "it is out", func() bool { return c.replica(id).Report().Failure != "" })
			must(t, os.Remove(obstacle))
			c.converge(values)
			write(t, c.elect(id), "last")
			c.converge(slices.Concat(values, []string{"last"}))
		})
	}
}
