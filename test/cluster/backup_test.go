//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/protocol/batch"
	"millrace/test/rig"
)

// cli runs a client command, which must succeed.
func (c *cluster) cli(args ...string) string {
	c.t.Helper()
	output, err := millrace(c.t, append(args, "--brokers", c.Node(c.running()[0]).Addr)...)
	must(c.t, err)
	return output
}

// restored runs a single broker from a backup.
func restored(t *testing.T, dir string, s settings) (c *cluster, advice string) {
	t.Helper()
	c = prepare(t, rig.ClusterOptions{Nodes: 1, Options: rig.Options{Settings: s}})
	advice, err := millrace(t, "restore", dir, "--data-dir", c.Node(1).DataDir)
	must(t, err)
	must(t, c.Run())
	return c, advice
}

// on is the same topic, by its id, in another cluster.
func (tp *topic) on(c *cluster) *topic { return &topic{c, tp.name, tp.id, tp.partitions} }

// contents lists partition 0 from an offset on, with each record's offset and leader epoch.
func (tp *topic) contents(from int64) (records []string) {
	tp.t.Helper()
	for node := tp.leader(0); ; {
		p, err := tp.fetch(node, from, "")
		must(tp.t, err)
		if from >= p.HighWatermark {
			return records
		}
		for data := p.RecordBatches; len(data) > 0; {
			h, err := batch.ParseHeader(data)
			must(tp.t, err)
			must(tp.t, batch.Batch(data[:h.Size]).EachRecord(h, 1<<20, func(r batch.Record) error {
				records = append(records, fmt.Sprintf("%d/%d %s=%.20s", r.Offset, h.LeaderEpoch, r.Key, r.Value))
				return nil
			}))
			from, data = int64(h.NextOffset()), data[h.Size:]
		}
	}
}

func (tp *topic) expectContents(from int64, want []string) {
	tp.t.Helper()
	if got := tp.contents(from); !slices.Equal(got, want) {
		tp.t.Fatalf("%s holds %q, want %q", tp.name, got, want)
	}
}

func (tp *topic) put(key string, value []byte) {
	tp.t.Helper()
	var b batch.Builder
	b.Add([]byte(key), value)
	data, _ := b.Finish(time.Now().UnixMilli())
	tp.store(data)
}

// next has a group take one record of a topic, and commit.
func (tp *topic) next(group string) int64 {
	tp.t.Helper()
	ctx, cancel := context.WithTimeout(tp.t.Context(), waitTimeout)
	defer cancel()
	member := tp.client(kgo.ConsumerGroup(group), kgo.ConsumeTopics(tp.name), kgo.DisableAutoCommit())
	defer member.Close()
	fetches := member.PollRecords(ctx, 1)
	must(tp.t, fetches.Err())
	must(tp.t, member.CommitRecords(ctx, fetches.Records()...))
	return fetches.Records()[0].Offset
}

func TestDestroyedClusterComesBackWhole(t *testing.T) {
	t.Parallel()
	s := settings{"offsets.topic.num.partitions": "2", "group.initial.rebalance.delay.ms": "0", "auto.leader.rebalance.enable": "false"}
	c, dir := start(t, with(s)), filepath.Join(t.TempDir(), "backup")
	l := c.create("events", 2, nil).load()
	orders, deleted := c.create("orders", 1, settings{"min.insync.replicas": "2"}), c.create("deleted", 1, nil)
	deleted.put("k", []byte("v"))
	orders.awaitInSync()
	must(t, c.client().ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr())
	orders.put("a", []byte("1"))
	orders.next("billing")
	c.cli("backup", dir)

	leader := orders.leader(0)
	c.stop(leader)
	c.run(leader)
	orders.awaitInSync()
	producer := c.client()
	must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr())
	last, err := orders.fetch(orders.leader(0), 2, "")
	must(t, err)
	orders.next("billing")
	orders.trim(0, 1)
	deleted.delete()
	c.create("empty", 1, nil)
	l.drain()
	c.cli("backup", dir)
	if again := c.cli("backup", dir); !strings.Contains(again, "copying 0 B") {
		t.Errorf("with nothing new: %s", again)
	}
	want, epoch := orders.contents(1), orders.awaitInSync()[0].LeaderEpoch
	usedID, _, err := producer.ProducerID(t.Context())
	must(t, err)
	c.Close()

	c, advice := restored(t, dir, s)
	l.topic, orders = l.on(c), orders.on(c)
	if !strings.Contains(advice, "ask for more: orders.") || strings.Contains(c.cli("topic", "list"), "deleted") {
		t.Errorf("the advice was %s, and the topics are %s", advice, c.cli("topic", "list"))
	}
	l.verify()
	orders.expectContents(1, want)
	if _, err := orders.fetch(1, 0, ""); !errors.Is(err, kerr.OffsetOutOfRange) {
		t.Errorf("a trimmed record gives %v", err)
	}
	newID, _, err := c.client().ProducerID(t.Context())
	if now := orders.awaitInSync()[0].LeaderEpoch; now <= epoch || newID <= usedID || err != nil {
		t.Errorf("epoch %d follows %d, and producer %d follows %d: %v", now, epoch, newID, usedID, err)
	}
	if offset := orders.next("billing"); offset != 2 {
		t.Errorf("the group carries on at offset %d", offset)
	}

	for range 2 {
		_, err := c.Join()
		must(t, err)
	}
	eventually(t, "the partitions are spread", func() error {
		_, err := millrace(t, "cluster", "rebalance", "--replicas", "3", "--brokers", c.Node(1).Addr)
		return err
	})
	l.awaitInSync()
	orders.awaitInSync()
	c.stop(1)
	batch.Batch(last.RecordBatches).Stamp(0, -1)
	if offset := orders.store(last.RecordBatches); offset != 2 {
		t.Errorf("an idempotent producer's repeat was given offset %d", offset)
	}
	orders.expectContents(1, want)
	l.verify()
	eventually(t, "the group's offset is known", func() error {
		offsets, err := kadm.NewClient(c.client()).FetchOffsets(t.Context(), "billing")
		return unless(offsets["orders"][0].At == 3, "%v, %v", offsets, err)
	})
}

func TestBackupFollowsCompaction(t *testing.T) {
	t.Parallel()
	s := settings{"log.cleaner.backoff.ms": "10", "log.sync.interval.ms": "20"}
	c, dir := start(t, rig.ClusterOptions{Nodes: 1, Options: rig.Options{Settings: s}}), t.TempDir()
	tp := c.create("table", 1, settings{"cleanup.policy": "compact", "max.compaction.lag.ms": "1", "delete.retention.ms": "1"})
	tp.put("deleted", []byte("old"))
	tp.put("kept", []byte("only"))
	tp.put("changed", []byte("old"))
	c.cli("backup", dir)
	tp.put("deleted", nil)
	tp.put("changed", []byte("new"))
	want := []string{"1/1 kept=only", "4/1 changed=new"}
	eventually(t, "the tombstone has gone", func() error { return unless(slices.Equal(tp.contents(0), want), "%q", tp.contents(0)) })
	c.cli("backup", dir)

	c, _ = restored(t, dir, s)
	tp = tp.on(c)
	tp.expectContents(0, want)
	_, err := c.Join()
	must(t, err)
	tp.reassign(map[int32][]int32{0: {2}})
	c.cli("topic", "resume-cleanup", "table")
	tp.put("kept", []byte("later"))
	eventually(t, "compaction goes on", func() error {
		got := tp.contents(0)
		return unless(len(got) == 2 && got[0] == want[1], "%q", got)
	})
}

func TestBackupFollowsAForcedRecovery(t *testing.T) {
	t.Parallel()
	c, dir := start(t, with(fixedLeaders)), t.TempDir()
	tp := c.create("events", 1, nil)
	tp.put("everywhere", nil)
	tp.awaitSameReplicas(0, 1)
	c.stop(1)
	tp.put("lost", nil)
	c.cli("backup", dir)
	c.Close()
	c.launch(1)
	eventually(t, "node 1 goes on alone", func() error {
		output, err := millrace(t, "cluster", "recover", "--yes", "--brokers", c.Node(1).Addr)
		_, fetchErr := tp.fetch(1, 0, "")
		return unless(err == nil && fetchErr == nil, "%s %v %v", output, err, fetchErr)
	})
	tp.put("in its place", nil)
	tp.put("after", nil)
	c.cli("backup", dir)
	want := tp.contents(0)
	c, _ = restored(t, dir, nil)
	tp.on(c).expectContents(0, want)
}
