package replication

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/offline"
	"millrace/replication/volume"
)

func inspectStored(t *testing.T, dir string, self Member) (*offline.Stored, *log.DirReport) {
	t.Helper()
	all, err := offline.ReadStored(self, []volume.Directory{{Path: dir}})
	must(t, err)
	report, err := all[0].Inspect(nil)
	must(t, err)
	return all[0], report
}

// records reads OFFSET=VALUE, as a consumer would.
func records(t *testing.T, r *Replica) (all []string) {
	t.Helper()
	for _, s := range r.store.Log().Segments() {
		must(t, r.store.Log().EachBatch(s, func(b batch.Batch, h batch.Header) error {
			return b.EachRecord(h, 1<<20, func(record batch.Record) error {
				all = append(all, fmt.Sprintf("%d=%s", record.Offset, record.Value))
				return nil
			})
		}))
	}
	return all
}

func allBut(end, from, to int) (want []string) {
	for i := range end {
		if i < from || i >= to {
			want = append(want, fmt.Sprintf("%d=v%d", i, i))
		}
	}
	return want
}

// The checkpoint lies at offset 3, and meta entries at 6 and 10, so that gaps fall before, after and across them.
func TestRepairKeepsTheRestAtItsOffsets(t *testing.T) {
	flipping := func(position int) func(*testing.T, string) {
		return func(t *testing.T, path string) { flip(t, path, position) }
	}
	removing := func(t *testing.T, path string) { must(t, os.Remove(path)) }
	for name, harm := range map[string]struct {
		base     batch.Offset
		do       func(*testing.T, string)
		from, to int
	}{
		"a record": {0, flipping(batchBytes + 68), 1, 2}, "a length": {4, flipping(11), 4, 5}, "an offset": {
			4,
			flipping(batchBytes + 7), 5, 6,
		},
		"the last epoch": {8, flipping(batchBytes + 14), 9, 10}, "the oldest file": {0, removing, 0, 4}, "a file": {4, removing, 4, 8},
		"the newest file": {8, removing, 8, 10}, "cut short": {4, func(t *testing.T, path string) { must(t, os.Truncate(path, 100)) }, 5, 8},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, values := t.TempDir(), numbered("v", 11)
			n := openNode(t, dir, loneMember)
			r := lead(t, n)
			write(t, r, values[:3]...)
			syncAll(n)
			for _, part := range [][]string{values[3:6], values[6:10]} {
				write(t, r, part...)
				n = openNode(t, crash(t, n), loneMember)
				r = lead(t, n)
			}
			crash(t, n)
			harm.do(t, log.SegmentPath(n.volumes.Own().ReplicaDir(testGroup), harm.base))
			stored, report := inspectStored(t, dir, loneMember)
			if f := report.Faults; len(f) != 1 || int(f[0].From) != harm.from || int(f[0].To) != harm.to ||
				f[0].Path != log.SegmentPath(n.volumes.Own().ReplicaDir(testGroup), harm.base) {
				t.Fatalf("found %+v", f)
			}
			_, err := stored.Repair(report)
			must(t, err)
			// As if it had crashed just after the decision.
			must(t, os.Rename(n.volumes.Own().ReplicaDir(testGroup), n.volumes.Own().IncomingPath(testGroup)))
			if _, again := inspectStored(t, dir, loneMember); len(again.Faults) > 0 || again.Torn != nil {
				t.Fatalf("still finds %+v", again)
			}
			r = lead(t, openNode(t, dir, loneMember))
			write(t, r, values[10])
			checkInvariants(t, r)
			if got, want := records(t, r), allBut(11, harm.from, harm.to); !slices.Equal(got, want) || !undamaged(r) {
				t.Fatalf("got %v, want %v", got, want)
			}
		})
	}
}

func TestRepairOfASharedPartitionReplacesTheOthers(t *testing.T) {
	for name, repaired := range map[string][]NodeID{"one": {2}, "two at once": {2, 3}} {
		t.Run(name, func(t *testing.T) {
			c, _ := scrubbed(t)
			c.crash(c.ids...)
			for _, id := range repaired {
				flip(t, c.segment(id, 4), int(id-2)*batchBytes+68)
				stored, report := inspectStored(t, c.options[id].Dir, member(id))
				_, err := stored.Repair(report)
				must(t, err)
			}
			c.start(c.ids...)
			winner := repaired[len(repaired)-1]
			c.leader(winner)
			c.moveToVoters(1, 1, 2, 3)
			write(t, c.leader(), "v10")
			for _, id := range c.ids {
				eventually(t, "it has caught up", func() bool { return c.replica(id).Status().HighWatermark == 11 })
				if got, want := records(t, c.replica(id)), allBut(11, int(winner)+2, int(winner)+3); !slices.Equal(got, want) {
					t.Fatalf("node %d has %v, want %v", id, got, want)
				}
			}
		})
	}
}
