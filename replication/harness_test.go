package replication

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"millrace/log"
	"millrace/protocol/batch"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testTimeout bounds every wait for something that must happen.
const testTimeout = 30 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// counter is a state machine that counts the batches applied to it.
type counter struct{ n int }

func (*counter) Admit(h batch.Header, _ []batch.Header) (batch.Header, bool, error) {
	return h, false, nil
}

func (*counter) Expire(int64) bool { return false }

func (c *counter) Snapshot() func() json.RawMessage {
	n := c.n
	return func() json.RawMessage { return strconv.AppendInt(nil, int64(n), 10) }
}

func (c *counter) Apply(batch.Header, int64) error {
	c.n++
	return nil
}

func (c *counter) Restore(data json.RawMessage) error {
	c.n = 0
	if len(data) == 0 {
		return nil
	}
	return json.Unmarshal(data, &c.n)
}

func counted(r *Replica) int {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	return r.store.Machine.(*counter).n
}

func newBatch(value string) (batch.Batch, batch.Header) {
	return batch.Single([]byte(value), time.Now().UnixMilli())
}

func write(t *testing.T, r *Replica, values ...string) {
	t.Helper()
	for _, value := range values {
		receipt, err := r.Append(newBatch(value))
		must(t, err)
		must(t, receipt.Wait(bounded(t)))
	}
}

// awaitTail waits until all that has been appended is committed.
func awaitTail(t *testing.T, r *Replica) {
	t.Helper()
	tail, err := r.Tail()
	must(t, err)
	must(t, tail.Wait(bounded(t)))
}

func numbered(prefix string, n int) (values []string) {
	for i := range n {
		values = append(values, prefix+strconv.Itoa(i))
	}
	return values
}

// committed reads the values that a consumer would get.
func committed(t *testing.T, r *Replica) (values []string) {
	t.Helper()
	status := r.Status()
	for offset := status.Start; offset < status.HighWatermark; offset++ {
		span, err := r.Log().Span(offset, log.Bounds{Limit: status.HighWatermark, AtLeastOne: true})
		must(t, err)
		data := make(batch.Batch, span.Length)
		must(t, span.Read(data))
		span.Release()
		h, err := data.Verify()
		must(t, err)
		must(t, data.EachRecord(h, 1<<20, func(record batch.Record) error {
			values = append(values, string(record.Value))
			return nil
		}))
	}
	return values
}

const testGroup = "g"

var loneMember = Member{Node: 1, Directory: "a"}

// openNode does no background work unless the test calls syncAll.
func openNode(t *testing.T, dir string, self Member, changes ...func(*NodeOptions)) *Node {
	t.Helper()
	options := NodeOptions{Dir: dir, Self: self, SyncInterval: time.Hour, RetentionCheckInterval: time.Hour, Logger: zerolog.Nop()}
	for _, change := range changes {
		change(&options)
	}
	n, err := OpenNode(options)
	must(t, err)
	t.Cleanup(func() {
		if n.ctx.Err() == nil {
			_ = n.Close() // some tests have broken it
		}
	})
	return n
}

func testOptions(initial ...Member) ReplicaOptions {
	return ReplicaOptions{
		Group: testGroup, InitialMembers: Membership{Voters: initial}, Machine: new(counter), Logger: zerolog.Nop(),
		Limits:    log.Limits{SegmentBytes: 300, SegmentMillis: 1 << 40, IndexBytes: 1 << 20, IndexIntervalBytes: 100},
		Retention: log.Retention{Millis: -1, Bytes: -1},
	}
}

func lead(t *testing.T, n *Node) *Replica {
	t.Helper()
	r, err := n.OpenReplica(testOptions(n.self))
	must(t, err)
	must(t, r.AwaitLeader(bounded(t)))
	return r
}

// crash stops a node as kill -9 would, and returns its directory as it was left.
func crash(t *testing.T, n *Node) string {
	t.Helper()
	n.stop()
	n.mesh.Close()
	n.workers.Wait()
	for _, r := range n.replicas.all() {
		must(t, r.close(false))
	}
	must(t, n.closeStorage())
	return n.options.Dir
}

// cutPower also drops every byte that the node had not synced.
func cutPower(t *testing.T, n *Node) string {
	t.Helper()
	replicas := n.replicas.all()
	dir := crash(t, n)
	for _, r := range replicas {
		synced := r.store.Log().Synced()
		for base, path := range segmentFiles(t, n.volumes.Own().ReplicaDir(r.base.Group)) {
			switch {
			case base > synced.Start.Offset:
				must(t, os.Remove(path))
			case base == synced.Start.Offset:
				must(t, os.Truncate(path, synced.Size))
			}
		}
	}
	return dir
}

func segmentFiles(t *testing.T, dir string) map[batch.Offset]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if !errors.Is(err, os.ErrNotExist) { // a log that has never had a batch
		must(t, err)
	}
	files := map[batch.Offset]string{}
	for _, entry := range entries {
		if name := entry.Name(); len(name) == 24 && name[20:] == ".log" {
			base, err := strconv.ParseInt(name[:20], 10, 64)
			must(t, err)
			files[batch.Offset(base)] = dir + "/" + name
		}
	}
	return files
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}
