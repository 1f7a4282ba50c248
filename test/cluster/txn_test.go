//go:build linux

package cluster

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func (tp *topic) transactor(id string, options ...kgo.Opt) *kgo.Client {
	return tp.client(append(options, kgo.TransactionalID(id), kgo.DefaultProduceTopic(tp.name), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()))...)
}

// begin leaves a transaction open, with a record for each value, which is its key too.
func (tp *topic) begin(client *kgo.Client, values ...string) {
	tp.t.Helper()
	must(tp.t, client.BeginTransaction())
	for _, value := range values {
		must(tp.t, client.ProduceSync(tp.t.Context(), kgo.KeyStringRecord(value, value)).FirstErr())
	}
}

func (tp *topic) transact(client *kgo.Client, end kgo.TransactionEndTry, values ...string) {
	tp.t.Helper()
	tp.begin(client, values...)
	must(tp.t, client.EndTransaction(tp.t.Context(), end))
}

// committedUpTo reads the committed values, until one that is the given.
func (tp *topic) committedUpTo(last string) (values []string) {
	tp.t.Helper()
	ctx, cancel := context.WithTimeout(tp.t.Context(), waitTimeout)
	defer cancel()
	consumer := tp.client(kgo.ConsumeTopics(tp.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer consumer.Close()
	for !slices.Contains(values, last) {
		consumer.PollFetches(ctx).EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
		if ctx.Err() != nil {
			tp.t.Fatalf("read %q, and never %q", values, last)
		}
	}
	return values
}

func (tp *topic) expectCommitted(want ...string) {
	tp.t.Helper()
	if got := tp.committedUpTo(want[len(want)-1]); !slices.Equal(got, want) {
		tp.t.Fatalf("read %q, want %q", got, want)
	}
}

var oneCoordinator = settings{"transaction.state.log.num.partitions": "1", "auto.leader.rebalance.enable": "false"}

func TestTransactionsAndTheirCommand(t *testing.T) {
	t.Parallel()
	c := start(t, with(settings{"transaction.state.log.num.partitions": "3"}))
	events := c.create("events", 1, nil)
	for _, id := range []string{"a", "b", "c"} { // one for each coordinator
		client := events.transactor(id)
		events.transact(client, kgo.TryAbort, "aborted")
		events.transact(client, kgo.TryCommit, id)
	}
	stuck := events.transactor("stuck", kgo.TransactionTimeout(10*time.Minute))
	events.begin(stuck, "stuck")
	events.transact(events.transactor("d"), kgo.TryCommit, "d")
	for _, step := range []struct{ command, want string }{
		{"list --open --json", `{"id":"stuck","state":"Ongoing"`},
		{"describe stuck --json", `"partitions":[{"topic":"events","partition":0}]`},
		{"abort stuck", "Fenced the producer of stuck"},
	} {
		if output, err := c.txn(strings.Fields(step.command)...); err != nil || !strings.Contains(output, step.want) {
			t.Fatalf("txn %s printed %s, want %s: %v", step.command, output, step.want, err)
		}
	}
	if stuck.EndTransaction(t.Context(), kgo.TryCommit) == nil {
		t.Error("a fenced producer has committed")
	}
	events.expectCommitted("a", "b", "c", "d")
}

func (c *cluster) txn(args ...string) (string, error) {
	return millrace(c.t, slices.Concat([]string{"txn"}, args, []string{"--brokers", strings.Join(c.Seeds(), ",")})...)
}

func TestCoordinatorFailsInMidCommit(t *testing.T) {
	t.Parallel()
	c := start(t, with(oneCoordinator))
	events := c.create("events", 1, nil)
	client := events.transactor("a", kgo.TransactionTimeout(10*time.Minute))
	events.begin(client, "first")
	state := &topic{cluster: c, name: "__transaction_state"}
	state.awaitInSync()
	coordinator := state.leader(0)
	holder := c.running(coordinator)[0]
	lone := c.createOn("lone", nil, []int32{int32(holder)})
	lone.add(client, "first")
	aborter := lone.transactor("b", longTransactions)
	lone.begin(aborter, "aborted")

	c.stop(holder) // so that it can neither sync nor write a marker
	must(t, aborter.EndTransaction(t.Context(), kgo.TryAbort))
	c.awaitUndecidedCommit(client, "a")
	c.Node(coordinator).Kill()
	c.launch(holder)
	state.leader(0)
	must(t, client.EndTransaction(t.Context(), kgo.TryCommit))
	lone.transact(aborter, kgo.TryCommit, "next")
	lone.expectCommitted("first", "next")
	events.transact(client, kgo.TryCommit, "second")
	events.expectCommitted("first", "second")
}

func TestTransactionsSurviveCompactionAndCatchUp(t *testing.T) {
	t.Parallel()
	options := with(settings{"log.cleaner.backoff.ms": "50", "log.sync.interval.ms": "50"})
	maps.Copy(options.Settings, oneCoordinator)
	c := start(t, options)
	compacted := settings{"cleanup.policy": "compact", "max.compaction.lag.ms": "1", "delete.retention.ms": "0", "segment.ms": "1"}
	events := c.createOn("events", compacted, []int32{1, 2, 3})
	events.awaitInSync()
	c.stop(3)
	busy, slow := events.transactor("busy"), events.transactor("slow", kgo.TransactionTimeout(10*time.Minute))
	events.transact(busy, kgo.TryCommit, "kept")
	events.transact(busy, kgo.TryAbort, "kept", "compacted away") // which must not displace the first
	// Compaction spares the whole segment in which an open transaction begins, so let segment.ms end the current one.
	time.Sleep(5 * time.Millisecond)
	events.begin(slow, "open")
	events.transact(busy, kgo.TryAbort, "listed")
	eventually(t, "the aborted records below the open transaction are gone", func() error {
		for _, node := range c.running() {
			for _, path := range events.glob(node, 0, "*.log") {
				if data, err := os.ReadFile(path); err != nil || bytes.Contains(data, []byte("compacted away")) {
					return errors.Join(err, errors.New(path+" has them"))
				}
			}
		}
		return nil
	})
	c.run(3)
	events.reassign(map[int32][]int32{0: {3}})
	must(t, slow.EndTransaction(t.Context(), kgo.TryCommit))
	events.transact(busy, kgo.TryCommit, "last")
	events.expectCommitted("kept", "open", "last")
}

func TestNoTransactionBlocksReadersAfterAPowerCut(t *testing.T) {
	t.Parallel()
	c, cutPower := startForPowerCuts(t, 3)
	events := c.create("events", 1, settings{"flush.messages": "1"}) // so that only the coordinator forgets
	lost := events.transactor("lost", kgo.TransactionTimeout(10*time.Minute))
	events.begin(lost, "lost")
	cutPower(1, 2, 3)
	c.run(1, 2, 3)
	if _, err := c.txn("abort", "lost"); err == nil {
		t.Log("a chance sync has saved the coordinator's record")
	}
	events.transact(events.transactor("next"), kgo.TryCommit, "next")
	events.expectCommitted("next")
}
