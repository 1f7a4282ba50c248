package replication

import (
	"slices"
	"testing"

	"millrace/replication/transport"
)

func flushed(r *Replica) int { return int(r.store.Log().Flushed().Offset) }

func isSyncOnly(r *Replica) bool {
	return locked(r, func() bool { return r.store.SyncOnly && r.store.PutLocked().Wait() == nil })
}

func TestAnyTwoOfThreeLosePowerAndOneStaysAway(t *testing.T) {
	for _, cut := range [][]NodeID{{1, 2}, {2, 1}, {2, 3}} {
		t.Run("", func(t *testing.T) {
			c := newCluster(t, 3)
			values := numbered("v", 5)
			write(t, c.replica(1), values...)
			c.cutPower(cut...)
			c.start(cut[0])
			eventually(t, "a write commits", func() bool {
				receipt, err := c.leader().Append(newBatch("later"))
				return err == nil && receipt.Wait(bounded(t)) == nil
			})
			// A try that met a change of leader has failed, and may have been committed all the same.
			tries := len(committed(t, c.leader())) - len(values)
			c.converge(append(values, slices.Repeat([]string{"later"}, max(1, tries))...))
			if status := c.leader().Status(); status.LossEpoch != 0 {
				t.Fatalf("got %+v", status)
			}
		})
	}
}

func TestSilentFollowerMakesTheOthersSync(t *testing.T) {
	c := newCluster(t, 3)
	c.cut(1, 3, transport.Live, transport.Bulk)
	write(t, c.replica(1), "a", "b")
	if _, bySync := c.node(1).Commits(); bySync != 2 || flushed(c.replica(1)) != 2 || flushed(c.replica(2)) != 2 {
		t.Fatalf("%d commits by a sync, with %d and %d on disk", bySync, flushed(c.replica(1)), flushed(c.replica(2)))
	}
}

func TestTwoThatAreLeftSurviveAPowerCutWithoutTheThird(t *testing.T) {
	c := planCluster(t, 3)
	c.maintained = true
	c.bootstrap()
	c.crash(3)
	eventually(t, "both are sync-only", func() bool { return isSyncOnly(c.replica(1)) && isSyncOnly(c.replica(2)) })
	write(t, c.replica(1), "a")
	c.cutPower(1, 2)
	c.start(1, 2)
	write(t, c.leader(), "b")
	c.start(3)
	c.converge([]string{"a", "b"})
	eventually(t, "neither is sync-only", func() bool { return !isSyncOnly(c.replica(1)) && !isSyncOnly(c.replica(2)) })
}

func TestRunningLeaderChangesOver(t *testing.T) {
	c := planCluster(t, 3)
	c.version2 = true
	c.bootstrap()
	r := c.replica(1)
	epoch := r.Status().Epoch
	c.crash(3)
	write(t, r, "a")
	if flushed(r) != 0 {
		t.Fatal("version 2 has synced")
	}
	c.node(1).UseDurableRule()
	eventually(t, "the change is applied", func() bool { return locked(r, func() bool { return r.store.Applied.DurableRule }) })
	write(t, r, "b")
	if flushed(r) != 2 || flushed(c.replica(2)) != 2 || r.Status().Epoch != epoch {
		t.Fatalf("%d and %d are on disk, and the leader has %+v", flushed(r), flushed(c.replica(2)), r.Status())
	}
}

func TestReceiptCanWaitForAMajorityOfDisks(t *testing.T) {
	c := newCluster(t, 3)
	write(t, c.replica(1), "a", "b")
	tail, err := c.replica(1).Tail()
	must(t, err)
	must(t, tail.OnDisk().Wait(bounded(t)))
	onDisk := 0
	for _, id := range c.ids {
		onDisk += flushed(c.replica(id)) / 2
	}
	if onDisk < 2 {
		t.Fatalf("%d replicas have synced", onDisk)
	}
}
