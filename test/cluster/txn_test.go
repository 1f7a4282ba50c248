//go:build linux

package cluster

import (
	"context"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func (tp *topic) transactor(id string, options ...kgo.Opt) *kgo.Client {
	return tp.client(append(options, kgo.TransactionalID(id), kgo.DefaultProduceTopic(tp.name), kgo.ProducerLinger(0))...)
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

// committedUpTo reads the first partition's committed values, until one that is the given.
func (tp *topic) committedUpTo(last string, options ...kgo.Opt) (values []string) {
	tp.t.Helper()
	ctx, cancel := context.WithTimeout(tp.t.Context(), patience)
	defer cancel()
	consumer := tp.client(append(options, kgo.ConsumeTopics(tp.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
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

func TestTransactions(t *testing.T) {
	t.Parallel()
	events := start(t, with(nil)).create("events", 1, nil)
	for _, id := range []string{"a", "b", "c"} {
		client := events.transactor(id)
		events.transact(client, kgo.TryAbort, "aborted")
		events.transact(client, kgo.TryCommit, id)
	}
	events.expectCommitted("a", "b", "c")
}
