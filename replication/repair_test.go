package replication

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/log/compact"
	"millrace/protocol/batch"
)

// Each value of scrubbed takes batchBytes, and four fill a segment.
const batchBytes = 70

// scrubbed is a cluster whose replicas hold ten synced values. Nothing finds damage until the test calls check.
func scrubbed(t *testing.T) (*cluster, []string) {
	c := planCluster(t, 3)
	c.maintained = true
	c.bootstrap()
	values := numbered("v", 10)
	write(t, c.replica(1), values...)
	c.converge(values)
	for _, n := range c.running() {
		syncAll(n)
	}
	return c, values
}

func (c *cluster) segment(id NodeID, base batch.Offset) string {
	return log.SegmentPath(filepath.Join(c.options[id].Dir, "partitions", testGroup), base)
}

// check does a scrub's work.
func (c *cluster) check(ids ...NodeID) {
	for _, id := range ids {
		for _, s := range c.replica(id).store.Log().Segments() {
			c.replica(id).Verify(s.Start.Offset)
		}
	}
}

func undamaged(r *Replica) bool {
	l, in := r.store.Log(), r.repairs.Inspection(nil)
	for _, s := range l.Segments() {
		if _, damage, err := l.Verify(s.Start.Offset, in); s.Size > 0 && (damage != nil || err != nil) {
			return false
		}
	}
	return len(r.Report().Damaged) == 0
}

func (c *cluster) awaitRepaired() {
	c.t.Helper()
	eventually(c.t, "no replica is damaged", func() bool {
		return !slices.ContainsFunc(c.ids, func(id NodeID) bool { return !undamaged(c.replica(id)) })
	})
}

func TestFlippedBytesAreRepairedInPlace(t *testing.T) {
	c, values := scrubbed(t)
	for _, id := range []NodeID{1, 2} {
		for _, base := range []batch.Offset{0, 8} {
			for position := range 2 * batchBytes {
				flip(t, c.segment(id, base), position)
				if undamaged(c.replica(id)) {
					t.Fatalf("byte %d of segment %d goes unnoticed", position, base)
				}
				if position%batchBytes > batch.ChecksumStart && position%8 != 0 { // each repair takes two syncs
					flip(t, c.segment(id, base), position)
					continue
				}
				c.check(id)
				c.awaitRepaired()
			}
		}
	}
	write(t, c.leader(), "last")
	c.converge(append(values, "last"))
	if got := c.transfers(1, 2) + c.transfers(2, 1); got != 0 {
		t.Fatalf("%d transfers", got)
	}
}

func TestEveryReplicaDamagedInAnotherPlace(t *testing.T) {
	c, values := scrubbed(t)
	for i, id := range c.ids {
		flip(t, c.segment(id, 0), i*batchBytes+68)
		flip(t, c.segment(id, 4), (2-i)*batchBytes+11)
	}
	c.check(c.ids...)
	c.awaitRepaired()
	c.converge(values)
}

func TestLostFilesAreReplaced(t *testing.T) {
	cut := func(path string) error { return os.Truncate(path, 100) }
	for name, harm := range map[string]struct {
		base batch.Offset
		do   func(string) error
	}{"oldest removed": {0, os.Remove}, "middle removed": {4, os.Remove}, "active removed": {8, os.Remove}, "old cut": {
		4,
		cut,
	}, "active cut": {8, cut}} {
		for when, stopped := range map[string]bool{"stopped": true, "running": false} {
			t.Run(name+" "+when, func(t *testing.T) {
				c, values := scrubbed(t)
				if stopped {
					c.crash(1)
				}
				must(t, harm.do(c.segment(1, harm.base)))
				if stopped {
					c.start(1)
				}
				c.check(1)
				c.awaitRepaired()
				write(t, c.elect(1), "last")
				c.converge(append(values, "last"))
				for _, id := range c.ids {
					if start := c.replica(id).Status().Start; start != 0 {
						t.Fatalf("node %d starts at %d", id, start)
					}
				}
			})
		}
	}
}

func TestDamageNeverReachesAFollower(t *testing.T) {
	for name, position := range map[string]int{"record": 68, "offset": 7, "epoch": 15} {
		for how, needsSnapshot := range map[string]bool{"append": false, "transfer": true} {
			t.Run(name+" "+how, func(t *testing.T) {
				c, values := scrubbed(t)
				c.crash(3)
				more := numbered("w", 5)
				write(t, c.replica(1), more...)
				if needsSnapshot {
					must(t, os.Remove(c.segment(3, 4)))
				}
				flip(t, c.segment(1, 12), position)
				c.start(3)
				c.awaitRepaired()
				c.converge(append(values, more...))
			})
		}
	}
}

func keyed(t *testing.T, r *Replica, keys string) {
	for _, key := range keys {
		var b batch.Builder
		b.Add([]byte{byte(key)}, []byte("v"))
		receipt, err := r.Append(b.Finish(time.Now().UnixMilli()))
		must(t, err)
		must(t, receipt.Wait(bounded(t)))
	}
}

func compactNow(r *Replica) error {
	return r.compactor.Compact(context.Background(), time.Now().UnixMilli(), r.node.options.CompactionBytes, r.compactableLocked)
}

// compacted has compacted the first two segments of the given nodes into one, with offsets 3, 5, 6 and 7.
func compacted(t *testing.T, ids ...NodeID) *cluster {
	c := planCluster(t, 3)
	c.maintained = true
	for _, options := range c.options {
		options.CompactionBytes = 1 << 20
	}
	keyed(t, c.bootstrap().replica(1), "aaabaacde")
	for _, id := range c.ids {
		r := c.replica(id)
		eventually(t, "it has caught up", func() bool { return r.Status().HighWatermark == 9 })
		syncAll(r.node)
	}
	for _, id := range ids {
		r := c.replica(id)
		r.SetCompaction(&compact.Policy{SegmentBytes: 1000, MaxLag: 1 << 40})
		eventually(t, "it is compacted", func() bool { must(t, compactNow(r)); return r.store.Log().Compaction().Sparse == 8 })
	}
	return c
}

func TestCompactedSegmentsAreRepaired(t *testing.T) {
	for name, harm := range map[string]struct {
		compacted []NodeID
		positions map[NodeID]int
	}{
		"a twin on each":           {[]NodeID{1, 2, 3}, map[NodeID]int{1: 68, 2: batchBytes + 11, 3: 2*batchBytes + 18}},
		"an offset on the leader":  {[]NodeID{1, 2, 3}, map[NodeID]int{1: 3}},
		"what the others let go":   {[]NodeID{1, 3}, map[NodeID]int{2: 68}},
		"what the others still do": {[]NodeID{2}, map[NodeID]int{2: 68}},
	} {
		t.Run(name, func(t *testing.T) {
			c := compacted(t, harm.compacted...)
			for id, position := range harm.positions {
				flip(t, c.segment(id, 0), position)
			}
			c.check(c.ids...)
			c.awaitRepaired()
			keyed(t, c.elect(2), "f")
		})
	}
}

// The file of a segment that has just been compacted is still open under the name with which it was written.
func TestFailedReadOfAFreshlyCompactedSegmentStartsARepair(t *testing.T) {
	c := compacted(t, 1, 2, 3)
	r := c.replica(2)
	span, err := r.Log().Span(0, log.Bounds{Limit: 8, MaxBytes: 1 << 20})
	must(t, err)
	must(t, os.Truncate(c.segment(2, 0), batchBytes-2))
	err = span.Read(make([]byte, span.Length))
	span.Release()
	wantError(t, err, vfs.ErrSource)
	r.VerifyFile(err)
	c.awaitRepaired()
}

func TestDamagedLeaderKeepsItsFollowersUsable(t *testing.T) {
	c := compacted(t, 1, 2, 3)
	for _, id := range c.ids {
		flip(t, c.segment(id, 0), 3)
	}
	c.check(c.ids...)
	eventually(t, "all know", func() bool {
		return !slices.ContainsFunc(c.ids, func(id NodeID) bool { return len(c.replica(id).Report().Damaged) == 0 })
	})
	eventually(t, "a write is committed", func() bool {
		receipt, err := c.leader().Append(newBatch("last"))
		return err == nil && receipt.Wait(bounded(t)) == nil
	})
}

func TestLostCompactionFileIsRebuilt(t *testing.T) {
	c := compacted(t, 2, 3)
	c.crash(2, 3)
	flip(t, filepath.Join(filepath.Dir(c.segment(2, 0)), "compaction"), 12)
	must(t, os.Remove(filepath.Join(filepath.Dir(c.segment(3, 0)), "compaction")))
	c.start(2, 3)
	for _, id := range c.others(1) {
		if r := c.replica(id); r.store.Log().Compaction().Sparse != 8 || !undamaged(r) {
			t.Fatalf("node %d has %+v", id, r.store.Log().Compaction())
		}
	}
}

func TestLoneReplicaServesAroundDamage(t *testing.T) {
	dir := t.TempDir()
	n := openNode(t, dir, loneMember)
	r := lead(t, n)
	write(t, r, numbered("v", 10)...)
	flip(t, log.SegmentPath(n.volumes.Own().ReplicaDir(testGroup), 4), batchBytes+68)
	r.Verify(4)
	eventually(t, "it is reported", func() bool { return slices.Equal(r.Report().Damaged, []batch.Offset{5}) })
	must(t, n.Close())
	r = lead(t, openNode(t, dir, loneMember))
	write(t, r, "last")
	for _, offset := range []batch.Offset{4, 6, 10} {
		must(t, r.store.Log().EachRecord(offset, func(batch.Record) error { return nil }))
	}
	if got := r.Report().Damaged; !slices.Equal(got, []batch.Offset{5}) {
		t.Fatalf("after a restart it reports %v", got)
	}
}

func TestDamagedUnsyncedTailMakesASuspect(t *testing.T) {
	for name, position := range map[string]int{"a record": 68, "an epoch": 14, "a length": 9} {
		t.Run(name, func(t *testing.T) {
			c, values := newCluster(t, 3), numbered("v", 3)
			write(t, c.replica(1), values...)
			c.converge(values)
			c.crash(3)
			flip(t, c.segment(3, 0), position)
			c.isolate(3)
			c.start(3)
			if report := c.replica(3).Report(); !report.Suspect {
				t.Fatalf("got %+v", report)
			}
			c.heal()
			c.converge(values)
		})
	}
}
