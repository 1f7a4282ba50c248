//go:build upgrade && linux

package upgrade

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// partitions is enough for each node to lead one of every topic.
const partitions = 3

func (c *cluster) createTopic(name string, replicas int16) {
	c.t.Helper()
	_, err := kadm.NewClient(c.client()).CreateTopic(c.t.Context(), partitions, replicas, nil, name)
	must(c.t, err)
}

// expectRecords wants each partition of a topic to begin with the given values, when read with read_committed.
func (c *cluster) expectRecords(topic string, want [partitions][]string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), waitTimeout)
	defer cancel()
	consumer := c.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer consumer.Close()
	var got [partitions][]string
	for p := range partitions {
		for len(got[p]) < len(want[p]) && ctx.Err() == nil {
			for record := range consumer.PollFetches(ctx).RecordsAll() {
				got[record.Partition] = append(got[record.Partition], string(record.Value))
			}
		}
		if len(got[p]) < len(want[p]) || !slices.Equal(got[p][:len(want[p])], want[p]) {
			c.t.Fatalf("%s-%d holds %q, and should begin with %q", topic, p, got[p], want[p])
		}
	}
}

// load is an idempotent acks=all producer that runs until stop. Record n of a partition holds n, and must get offset n.
type load struct {
	*cluster
	topic        string
	acknowledged [partitions]atomic.Int64
	stop         func() // waits for the last records to be acknowledged
}

func (c *cluster) startLoad(topic string) *load {
	c.t.Helper()
	return c.startLoadOn(topic, -1)
}

func (c *cluster) startLoadOn(topic string, replicas int16) *load {
	c.t.Helper()
	c.createTopic(topic, replicas)
	l := &load{cluster: c, topic: topic}
	l.resume()
	return l
}

// resume starts a new producer, after stop.
func (l *load) resume() {
	l.t.Helper()
	producer := l.client(kgo.StopProducerOnDataLossDetected())
	ctx, cancel := context.WithCancel(l.t.Context())
	var writers sync.WaitGroup
	for p := range int32(partitions) {
		writers.Go(func() { l.write(ctx, producer, p) })
	}
	l.stop = func() {
		cancel()
		writers.Wait()
	}
	l.t.Cleanup(func() {
		producer.Close() // which fails a record that waits for a node
		writers.Wait()
	})
	l.advance()
}

func (l *load) write(ctx context.Context, producer *kgo.Client, partition int32) {
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for n := l.acknowledged[partition].Load(); ctx.Err() == nil; n++ {
		record := &kgo.Record{Topic: l.topic, Partition: partition, Value: fmt.Append(nil, n)}
		err := producer.ProduceSync(l.t.Context(), record).FirstErr()
		if err != nil || record.Offset != n {
			if l.t.Context().Err() == nil {
				l.t.Errorf("record %d of %s-%d was given offset %d: %v", n, l.topic, partition, record.Offset, err)
			}
			return
		}
		l.acknowledged[partition].Add(1)
		<-ticker.C
	}
}

// advance waits until each partition has acknowledged 200 more records.
func (l *load) advance() {
	l.t.Helper()
	var goals [partitions]int64
	for p := range goals {
		goals[p] = l.acknowledged[p].Load() + 200
	}
	for p, goal := range goals {
		eventually(l.t, fmt.Sprintf("%s-%d reaches offset %d", l.topic, p, goal), func() error {
			if now := l.acknowledged[p].Load(); now < goal {
				return fmt.Errorf("it is at %d", now)
			}
			return nil
		})
	}
}

// verify reads back all that has been acknowledged.
func (l *load) verify() {
	l.t.Helper()
	var want [partitions][]string
	for p := range want {
		for n := range l.acknowledged[p].Load() {
			want[p] = append(want[p], fmt.Sprint(n))
		}
	}
	l.expectRecords(l.topic, want)
}

// txnLoad is a topic that transactions write to, and a group's offsets in it. Its producers last through every step
// of a test, and are enough to meet each node's coordinator.
type txnLoad struct {
	*cluster
	topic     string
	producers []*kgo.Client
	committed []string // the same in every partition
}

func (c *cluster) startTxnLoad(topic string) *txnLoad {
	c.t.Helper()
	c.createTopic(topic, -1)
	l := &txnLoad{cluster: c, topic: topic}
	for id := range partitions { // consecutive names hash to consecutive partitions
		l.producers = append(l.producers, c.client(kgo.TransactionalID(fmt.Sprint(topic, id))))
	}
	l.advance()
	return l
}

// begin leaves a transaction open with a record in each partition, and returns what ends it.
func (l *txnLoad) begin(producer *kgo.Client, end kgo.TransactionEndTry) (finish func()) {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.t.Context(), waitTimeout)
	defer cancel()
	value := "aborted"
	if end == kgo.TryCommit {
		value = fmt.Sprint(len(l.committed))
		l.committed = append(l.committed, value)
	}
	must(l.t, producer.BeginTransaction())
	for p := range int32(partitions) {
		must(l.t, producer.ProduceSync(ctx, &kgo.Record{Topic: l.topic, Partition: p, Value: []byte(value)}).FirstErr())
	}
	return func() {
		l.t.Helper()
		ctx, cancel := context.WithTimeout(l.t.Context(), waitTimeout)
		defer cancel()
		must(l.t, producer.EndTransaction(ctx, end))
	}
}

// advance has each producer abort one transaction and commit another, and then moves the group's offset.
func (l *txnLoad) advance() {
	l.t.Helper()
	for _, producer := range l.producers {
		l.begin(producer, kgo.TryAbort)()
		l.begin(producer, kgo.TryCommit)()
	}
	l.commitOffset()
}

// across keeps a transaction of each producer open during a step, and then commits them.
func (l *txnLoad) across(step func()) {
	l.t.Helper()
	var open []func()
	for _, producer := range l.producers {
		open = append(open, l.begin(producer, kgo.TryCommit))
	}
	step()
	for _, commit := range open {
		commit()
	}
	l.commitOffset()
}

// commitOffset stores the number of committed transactions as the offset of a group with the topic's name.
func (l *txnLoad) commitOffset() {
	l.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(l.topic, 0, int64(len(l.committed)), -1)
	client := kadm.NewClient(l.client())
	defer client.Close()
	eventually(l.t, "the offset is committed", func() error { return client.CommitAllOffsets(l.t.Context(), l.topic, offsets) })
}

func (l *txnLoad) verify() {
	l.t.Helper()
	l.expectRecords(l.topic, [partitions][]string{l.committed, l.committed, l.committed})
	client := kadm.NewClient(l.client())
	defer client.Close()
	var offsets kadm.OffsetResponses
	eventually(l.t, "the group's offsets are served", func() (err error) {
		offsets, err = client.FetchOffsets(l.t.Context(), l.topic)
		return err
	})
	if got, _ := offsets.Lookup(l.topic, 0); got.At != int64(len(l.committed)) {
		l.t.Fatalf("the group's offset is %d, not %d", got.At, len(l.committed))
	}
}
