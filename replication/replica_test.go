package replication

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/internal/storage"
	"millrace/replication/statedb"
	"millrace/replication/volume"
)

func wantValues(t *testing.T, r *Replica, want ...string) {
	t.Helper()
	if got := committed(t, r); !slices.Equal(got, want) {
		t.Fatalf("the replica holds %q, want %q", got, want)
	}
}

func syncAll(n *Node) {
	pass{Pass: storage.Pass{Now: time.Now().UnixMilli(), Expire: true, Final: true}}.run(n.replicas.all())
}

// This also pins that hashicorp/raft campaigns on a TimeoutNow from its own transport.
func TestEachStartBeginsAnEpochAndLeavesNoHole(t *testing.T) {
	dir := t.TempDir()
	var want []string
	for run := range int32(3) {
		n := openNode(t, dir, loneMember)
		r := lead(t, n)
		if status := r.Status(); status.Epoch != run+1 || status.HighWatermark != batch.Offset(len(want)) {
			t.Fatalf("run %d began with %+v", run, status)
		}
		want = append(want, "a", "b")
		write(t, r, "a", "b")
		wantValues(t, r, want...)
		if epoch, end := r.EpochEnd(1); epoch != 1 || end != 2 || r.EpochAt(batch.Offset(2*run)) != run+1 {
			t.Fatalf("epoch 1 ends as %d at %d", epoch, end)
		}
		must(t, n.Close())
	}
}

// A crash takes nothing. Nor does a power cut, unless the sync is skipped: then what followed the last sync or meta entry.
func TestRandomHistory(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			skip := seed%2 == 1
			setting := func(o *NodeOptions) { o.SkipUnreplicatedSync = skip }
			n := openNode(t, t.TempDir(), loneMember, setting)
			r := lead(t, n)
			var all []string
			var start, durable int
			for step := range 120 {
				switch action := random.IntN(12); action {
				case 0:
					syncAll(n)
					durable = len(all)
				case 1:
					if to := random.IntN(len(all) + 1); to > start {
						receipt, err := r.Trim(batch.Offset(to))
						must(t, err)
						must(t, receipt.Wait(bounded(t)))
						start, durable = to, len(all)
					}
				case 2, 3:
					if action == 2 {
						crash(t, n)
					} else {
						cutPower(t, n)
						all = all[:durable]
					}
					n = openNode(t, n.options.Dir, loneMember, setting)
					r, durable = lead(t, n), len(all)
				default:
					all = append(all, fmt.Sprint("v", step))
					write(t, r, all[len(all)-1])
					if !skip {
						durable = len(all)
					}
				}
				wantValues(t, r, all[start:]...)
				checkInvariants(t, r)
				if counted(r) != len(all) {
					t.Fatalf("step %d: %d batches were applied, of %d", step, counted(r), len(all))
				}
			}
		})
	}
}

func checkInvariants(t *testing.T, r *Replica) {
	t.Helper()
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	compactedAt, saved := r.store.Meta[0], r.store.Checkpointed
	if compactedAt.Index > saved.Index || saved.Index > r.store.Applied.Index || saved.End.Ordinal > r.store.Synced.End.Ordinal ||
		r.store.Meta.Last().Before.Ordinal > r.store.Synced.End.Ordinal || compactedAt.Before.Ordinal < r.store.Log().Start().Ordinal {
		t.Fatalf("out of order: %+v, checkpoint %+v, applied %+v", r.store.Record, saved, r.store.Applied)
	}
}

func TestConcurrentAppendsGetDistinctOffsets(t *testing.T) {
	n := openNode(t, t.TempDir(), loneMember)
	r := lead(t, n)
	stored := make([]string, 200)
	var all sync.WaitGroup
	for writer := range 4 {
		all.Go(func() {
			for _, value := range numbered(fmt.Sprint(writer, "-"), 50) {
				receipt, err := r.Append(newBatch(value))
				if err != nil {
					t.Error(err)
					return
				}
				stored[receipt.Header.BaseOffset] = value
			}
		})
	}
	all.Go(func() { syncAll(n) })
	all.Wait()
	awaitTail(t, r)
	wantValues(t, r, stored...)
}

func TestTrimmingEverythingFreesTheFilesAndKeepsTheOffset(t *testing.T) {
	n := openNode(t, t.TempDir(), loneMember)
	r := lead(t, n)
	write(t, r, numbered("old", 20)...)
	_, err := r.Trim(21)
	wantError(t, err, log.ErrOutOfRange)
	receipt, err := r.Trim(-1)
	must(t, err)
	must(t, receipt.Wait(bounded(t)))
	syncAll(n)
	if size := r.Log().Size(); size != 0 {
		t.Fatalf("%d bytes remain", size)
	}
	r = lead(t, openNode(t, cutPower(t, n), loneMember))
	write(t, r, "new")
	if status := r.Status(); status.Start != 20 || status.HighWatermark != 21 {
		t.Fatalf("got %+v", status)
	}
}

func TestMetaEntriesAreBounded(t *testing.T) {
	n := openNode(t, t.TempDir(), loneMember)
	r := lead(t, n)
	for range 2 * storage.MaxMetaEntries {
		write(t, r, "v")
		receipt, err := r.Trim(-1)
		must(t, err)
		must(t, receipt.Wait(bounded(t)))
	}
	syncAll(n)
	if got := len(r.store.Meta); got > storage.MaxMetaEntries+1 {
		t.Fatalf("%d meta entries", got)
	}
}

func TestLostFilesAreNeverSilent(t *testing.T) {
	for name, test := range map[string]struct {
		harm func(dir string, files map[batch.Offset]string) error
		want string
	}{
		"the directory": {func(dir string, _ map[batch.Offset]string) error {
			return os.RemoveAll(filepath.Join(dir, "partitions", testGroup))
		}, "when it was synced"},
		"the last segment": {func(_ string, files map[batch.Offset]string) error { return os.Remove(files[8]) }, "when it was synced"},
		"a middle segment": {func(_ string, files map[batch.Offset]string) error { return os.Remove(files[4]) }, "next segment starts at 8"},
		"the state": {
			func(dir string, _ map[batch.Offset]string) error { return os.Remove(filepath.Join(dir, statedb.File)) },
			"knows nothing",
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := openNode(t, t.TempDir(), loneMember)
			write(t, lead(t, n), numbered("v", 10)...)
			must(t, n.Close())
			must(t, test.harm(n.options.Dir, segmentFiles(t, n.volumes.Own().ReplicaDir(testGroup))))
			_, err := openNode(t, n.options.Dir, loneMember).OpenReplica(testOptions(loneMember))
			wantError(t, err, ErrStorage)
			if !strings.Contains(err.Error(), test.want) {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestOldestSegmentRemovedByHand(t *testing.T) {
	n := openNode(t, t.TempDir(), loneMember)
	values := numbered("v", 10)
	write(t, lead(t, n), values...)
	must(t, n.Close())
	must(t, os.Remove(segmentFiles(t, n.volumes.Own().ReplicaDir(testGroup))[0]))
	wantValues(t, lead(t, openNode(t, n.options.Dir, loneMember)), values[4:]...)
}

func TestFailedWriteLeavesReadsAndTrimsWorking(t *testing.T) {
	n := openNode(t, t.TempDir(), loneMember)
	r := lead(t, n)
	write(t, r, numbered("v", 4)...)
	obstacle := filepath.Join(n.volumes.Own().ReplicaDir(testGroup), "00000000000000000004.log")
	must(t, os.Mkdir(obstacle, 0o700))
	_, err := r.Append(newBatch("refused"))
	wantError(t, err, ErrStorage)
	wantValues(t, r, numbered("v", 4)...)
	receipt, err := r.Trim(1)
	must(t, err)
	must(t, receipt.Wait(bounded(t)))
	must(t, os.Remove(obstacle))
	eventually(t, "it takes writes again", func() bool {
		receipt, err = r.Append(newBatch("v4"))
		return err == nil
	})
	must(t, receipt.Wait(bounded(t)))
	wantValues(t, r, numbered("v", 5)[1:]...)
	if status := r.Status(); status.Err != nil || status.Epoch != 1 {
		t.Fatalf("got %+v", status)
	}
}

func TestFloorRefusesOnlyBatches(t *testing.T) {
	n := openNode(t, t.TempDir(), loneMember)
	r := lead(t, n)
	write(t, r, "a", "b")
	n.stop() // which leaves the test alone with the space
	n.workers.Wait()
	defer n.Close()
	setFloor := func(floor int64) {
		r.base.Mu.Lock()
		defer r.base.Mu.Unlock()
		n.volumes.Own().Space = volume.NewSpace(n.options.Dir, floor, n.logger, func() {})
	}
	setFloor(1 << 60)
	wantError(t, n.volumes.Own().Space.Check(0), ErrFull)
	_, err := r.Append(newBatch("refused"))
	wantError(t, err, ErrFull)
	receipt, err := r.Trim(1)
	must(t, err)
	must(t, receipt.Wait(bounded(t)))
	setFloor(0)
	write(t, r, "c")
	wantValues(t, r, "b", "c")
}

func TestRemovedReplicaStartsAfresh(t *testing.T) {
	n := openNode(t, t.TempDir(), loneMember)
	r := lead(t, n)
	write(t, r, "old")
	must(t, n.RemoveReplicas([]string{testGroup}))
	_, err := r.Append(newBatch("late"))
	wantError(t, err, ErrNotLeader)
	wantValues(t, lead(t, n))
}
