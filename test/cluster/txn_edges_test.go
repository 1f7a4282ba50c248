//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/vfs"
)

var longTransactions = kgo.TransactionTimeout(10 * time.Minute)

// spread commits transactions with a record in each partition, until the context ends.
func (tp *topic) spread(ctx context.Context, client *kgo.Client, name string, commits *atomic.Int32) error {
	for n := 0; ctx.Err() == nil; n++ {
		var records []*kgo.Record
		for p := range int32(tp.partitions) {
			records = append(records, &kgo.Record{Partition: p, Value: fmt.Appendf(nil, "%s %d", name, n)})
		}
		running := tp.t.Context()
		if err := errors.Join(client.BeginTransaction(), client.ProduceSync(running, records...).FirstErr(),
			client.EndTransaction(running, kgo.TryCommit)); err != nil {
			return err
		}
		commits.Add(1)
	}
	return nil
}

// countCommitted says how often each value is read. No transaction may be open.
func (tp *topic) countCommitted() map[string]int {
	tp.t.Helper()
	ctx, cancel := context.WithTimeout(tp.t.Context(), waitTimeout)
	defer cancel()
	consumer := tp.client(kgo.ConsumeTopics(tp.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	stable, stableErr := kadm.NewClient(consumer).ListCommittedOffsets(ctx, tp.name)
	ends, err := kadm.NewClient(consumer).ListEndOffsets(ctx, tp.name)
	must(tp.t, errors.Join(stableErr, err, stable.Error(), ends.Error()))
	counts, next := map[string]int{}, map[int32]int64{}
	for p, end := range ends[tp.name] {
		must(tp.t, unless(stable[tp.name][p].Offset == end.Offset, "readers of partition %d wait at %d of %d", p, stable[tp.name][p].Offset,
			end.Offset))
		for next[p] < end.Offset {
			for r := range consumer.PollFetches(ctx).RecordsAll() {
				next[r.Partition] = r.Offset + 1
				if !r.Attrs.IsControl() {
					counts[string(r.Value)]++
				}
			}
			must(tp.t, ctx.Err())
		}
	}
	return counts
}

func TestBackupTearsNoTransaction(t *testing.T) {
	t.Parallel()
	s := settings{"transaction.state.log.num.partitions": "3", "offsets.topic.num.partitions": "1", "group.initial.rebalance.delay.ms": "0"}
	c, dir := start(t, with(s)), filepath.Join(t.TempDir(), "backup")
	read := c.create("read", 1, nil)
	read.put("k", nil)
	read.next("readers") // so that the cut reads ends twice
	const partitions = 4
	tp, manual := c.create("ledger", partitions, nil), kgo.RecordPartitioner(kgo.ManualPartitioner())
	tp.begin(tp.transactor("open", manual, longTransactions), "open") // it holds readers of partition 0 alone
	ctx, stop := context.WithCancel(t.Context())
	var busy sync.WaitGroup
	defer busy.Wait()
	defer stop()
	var commits [3]atomic.Int32
	for i := range commits {
		client := tp.transactor(fmt.Sprint(i), manual, longTransactions)
		busy.Go(func() {
			if err := tp.spread(ctx, client, fmt.Sprint(i), &commits[i]); err != nil {
				t.Error(err)
			}
		})
	}
	var due int32
	for run := range 3 {
		if run == 2 { // a node that hangs must not keep the cut from being made
			c.Node(3).Pause()
			tp.await("the others lead", []int{1, 2}, func(p described) bool { return p.Leader > 0 && p.Leader != 3 })
		}
		eventually(t, "transactions go on", func() error { return unless(commits[0].Load() > due, "they do not") })
		due = commits[0].Load()
		if output := c.cli("backup", dir); strings.Contains(output, "warning") {
			t.Error(output)
		}
	}
	c.Node(3).Resume()
	stop()
	busy.Wait()
	c.Close()

	c, _ = restored(t, dir, nil)
	counts := tp.on(c).countCommitted()
	for value, count := range counts {
		if count != partitions {
			t.Errorf("%d records of transaction %q are visible", count, value)
		}
	}
	if last := fmt.Sprint("0 ", due-1); counts[last] == 0 {
		t.Errorf("transaction %q was committed before the backup, which lacks it", last)
	}
}

func TestMarkersAreWrittenBelowTheFloor(t *testing.T) {
	t.Parallel()
	options := with(oneCoordinator)
	options.DataDirs = smallDisks(t, 1, 2, 3)
	c := start(t, options)
	events := c.create("events", 1, nil)
	aborts, commits := events.transactor("aborts", longTransactions), events.transactor("commits", longTransactions)
	events.begin(aborts, "aborted")
	events.begin(commits, "committed")
	for _, dir := range options.DataDirs { // the floor is a quarter of so small a disk
		free, _, err := vfs.Space(dir)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, ".filler"), make([]byte, free-smallDiskBytes/6), 0o600))
	}
	eventually(t, "the partition refuses the smallest record", func() error {
		_, err := events.produce(events.leader(0), plain([]byte("late")))
		return unless(errors.Is(err, kerr.KafkaStorageError), "the answer is %v", err)
	})
	must(t, aborts.EndTransaction(t.Context(), kgo.TryAbort))
	must(t, commits.EndTransaction(t.Context(), kgo.TryCommit))
	if got := events.committedUpTo("committed"); got[0] != "committed" {
		t.Fatalf("read %q", got)
	}
}

func TestFollowerServesReadCommitted(t *testing.T) {
	t.Parallel()
	options := with(oneCoordinator)
	options.Racks = map[int]string{1: "a", 2: "b", 3: "c"}
	c := start(t, options)
	events := c.createOn("events", nil, []int32{1, 2, 3})
	events.awaitInSync()
	follower := c.running(events.leader(0))[0]
	busy, slow := events.transactor("busy"), events.transactor("slow", longTransactions)
	events.transact(busy, kgo.TryAbort, "aborted")
	events.transact(busy, kgo.TryCommit, "first")
	events.begin(slow, "open")
	events.transact(busy, kgo.TryCommit, "behind")
	expect := func(highWatermark int64, want string) {
		t.Helper()
		var p kmsg.FetchResponseTopicPartition
		eventually(t, "the follower has it all", func() error {
			wanted, request := kmsg.NewFetchRequestTopicPartition(), kmsg.NewFetchRequest()
			wanted.PartitionMaxBytes, request.IsolationLevel, request.Rack = 1<<20, 1, options.Racks[follower]
			request.Topics = []kmsg.FetchRequestTopic{{Topic: events.name, TopicID: events.id, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
			reply, err := request.RequestWith(t.Context(), c.at(follower))
			if err != nil {
				return err
			}
			p = reply.Topics[0].Partitions[0]
			return unless(p.HighWatermark >= highWatermark, "it has reached %d", p.HighWatermark) // a new coordinator repeats markers
		})
		read, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{IsolationLevel: kgo.ReadCommitted()}, &p, kgo.DefaultDecompressor(), nil)
		var got []string
		for _, r := range read.Records {
			got = append(got, string(r.Value))
		}
		if strings.Join(got, " ") != want || read.Err != nil {
			t.Fatalf("read %q, want %s: %v", got, want, read.Err)
		}
	}
	expect(7, "first")
	must(t, slow.EndTransaction(t.Context(), kgo.TryCommit))
	expect(8, "first open behind")
	c.stop(follower)
	c.run(follower)
	expect(8, "first open behind")
}
