//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"millrace/test/rig"
)

// olderProtocol keeps a client from KIP-890, so that its epoch stays the same from one transaction to the next.
var olderProtocol = kgo.MaxVersions(kversion.V3_0_0())

// startForPowerCuts gives each node a disk image, and no background sync. cutPower takes the power of the given
// nodes at one moment, and leaves them stopped.
func startForPowerCuts(t *testing.T, nodes int) (c *cluster, cutPower func(nodes ...int)) {
	t.Helper()
	disks, dirs := map[int]*rig.Disk{}, map[int]string{}
	for node := 1; node <= nodes; node++ {
		disks[node] = ownImage(t)
		dirs[node] = disks[node].Path
	}
	c = start(t, unsynced(nodes, dirs,
		"transaction.state.log.num.partitions=1", "offsets.topic.num.partitions=1", "auto.leader.rebalance.enable=false"))
	return c, func(nodes ...int) {
		t.Helper()
		for _, node := range nodes {
			c.Node(node).Pause() // or the others would sync when the first goes
		}
		for _, node := range nodes {
			must(t, disks[node].CutPower(c.Node(node)))
		}
	}
}

// add writes a value in a transaction that is open.
func (tp *topic) add(client *kgo.Client, value string) {
	tp.t.Helper()
	must(tp.t, client.ProduceSync(tp.t.Context(), &kgo.Record{Topic: tp.name, Value: []byte(value)}).FirstErr())
}

// addOffset commits a group's offset in a transaction that is open.
func (tp *topic) addOffset(client *kgo.Client, id, group string, offset int64) {
	tp.t.Helper()
	ctx := tp.t.Context()
	producerID, epoch, err := client.ProducerID(ctx)
	must(tp.t, err)
	add := kmsg.AddOffsetsToTxnRequest{TransactionalID: id, ProducerID: producerID, ProducerEpoch: epoch, Group: group}
	commit := kmsg.TxnOffsetCommitRequest{
		TransactionalID: id, ProducerID: producerID, ProducerEpoch: epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{
			{Topic: tp.name, TopicID: tp.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}},
		},
	}
	eventually(tp.t, "the offset is in the transaction", func() error {
		added, err := add.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		reply, err := commit.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		return errors.Join(kerr.ErrorForCode(added.ErrorCode), kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode))
	})
}

func TestEndedTransactionsSurviveAPowerCutOfAllNodes(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			c, cutPower := startForPowerCuts(t, nodes)
			orders, payments := c.create("orders", 1, nil), c.create("payments", 1, nil)
			orders.commit("clerks", 0)
			ids := []string{"older", "newer"}
			older, newer := orders.transactor(ids[0], longTransactions, olderProtocol), orders.transactor(ids[1], longTransactions)
			var want []string
			for n := range 20 {
				client, value := []*kgo.Client{older, newer}[n%2], fmt.Sprint(n)
				if n == 19 { // the last commit syncs this batch, and nothing but its own sync its marker
					orders.begin(older, "aborted")
				}
				orders.begin(client, value)
				payments.add(client, value)
				orders.addOffset(client, ids[n%2], "clerks", int64(n+1))
				must(t, client.EndTransaction(t.Context(), kgo.TryCommit))
				want = append(want, value)
			}
			must(t, older.EndTransaction(t.Context(), kgo.TryAbort))
			spare := c.create("spare", 1, nil)
			for _, client := range []*kgo.Client{older, newer} { // so that the coordinator forgets the markers
				must(t, client.BeginTransaction())
				spare.add(client, "spare")
				must(t, client.EndTransaction(t.Context(), kgo.TryCommit))
			}

			all := c.running()
			cutPower(all...)
			c.run(all...)
			orders.begin(older, "next")
			payments.add(older, "next")
			must(t, older.EndTransaction(t.Context(), kgo.TryCommit))
			orders.expectCommitted(append(want, "next")...)
			payments.expectCommitted(append(want, "next")...)
			orders.expectOffset("clerks", 20)
		})
	}
}

func TestAnOpenTransactionIsAbortedByAPowerCutAndNotByAFailover(t *testing.T) {
	t.Parallel()
	c, cutPower := startForPowerCuts(t, 3)
	kept, lost := c.create("kept", 1, settings{"flush.messages": "1"}), c.create("lost", 1, nil)
	lost.commit("clerks", 0)
	lost.awaitInSync()
	(&topic{cluster: c, name: "__consumer_offsets"}).awaitInSync()
	older, newer := kept.transactor("older", longTransactions, olderProtocol), kept.transactor("newer", longTransactions)
	reader := kept.transactor("reader", longTransactions)
	kept.begin(reader, "first")
	lost.addOffset(reader, "reader", "clerks", 1)
	must(t, reader.EndTransaction(t.Context(), kgo.TryCommit))
	clients := []*kgo.Client{older, newer, reader}
	for _, client := range clients {
		kept.begin(client, "torn")
	}
	lost.add(older, "torn")
	lost.add(newer, "torn")
	lost.addOffset(reader, "reader", "clerks", 2)

	cutPower(1, 2, 3)
	c.run(1, 2, 3)
	for i, want := range []error{kerr.UnknownProducerID, kerr.TransactionAbortable, kerr.TransactionAbortable} {
		if err := clients[i].EndTransaction(t.Context(), kgo.TryCommit); !errors.Is(err, want) {
			t.Fatalf("commit %d gave %v, want %v", i, err, want)
		}
		must(t, clients[i].EndTransaction(t.Context(), kgo.TryAbort))
	}
	lost.expectOffset("clerks", 1)

	for i, client := range clients {
		kept.begin(client, fmt.Sprint(i))
		lost.add(client, fmt.Sprint(i))
	}
	lost.awaitInSync()
	c.Node(lost.leader(0)).Kill()
	(&topic{cluster: c, name: "__transaction_state"}).leader(0)
	lost.add(older, "last")
	for _, client := range clients {
		must(t, client.EndTransaction(t.Context(), kgo.TryCommit))
	}
	kept.expectCommitted("first", "0", "1", "2")
	lost.expectCommitted("0", "1", "2", "last")
}

// A producer that does not wait for its writes before it commits can send one after its partition's sync.
func TestABatchAfterItsTransactionsSyncIsSyncedToo(t *testing.T) {
	t.Parallel()
	c, cutPower := startForPowerCuts(t, 3)
	events, lone := c.createOn("events", nil, []int32{1, 2}), c.createOn("lone", nil, []int32{3})
	client := events.transactor("a", longTransactions)
	events.begin(client, "first")
	lone.add(client, "first")
	(&topic{cluster: c, name: "__transaction_state"}).awaitInSync()
	c.stop(3) // so that the commit stays undecided
	c.awaitUndecidedCommit(client, "a")
	events.add(client, "late")

	cutPower(1, 2)
	c.run(1, 2)
	if end := events.store(plain(nil)); end != 2 {
		t.Errorf("the partition has kept %d of the 2 records", end)
	}
}

// awaitUndecidedCommit asks to commit behind a client's back, while a partition cannot be synced.
func (c *cluster) awaitUndecidedCommit(client *kgo.Client, id string) {
	c.t.Helper()
	producerID, epoch, err := client.ProducerID(c.t.Context())
	must(c.t, err)
	request := kmsg.EndTxnRequest{TransactionalID: id, ProducerID: producerID, ProducerEpoch: epoch, Commit: true}
	eventually(c.t, "the commit waits for a partition", func() error {
		var codes []int16
		for _, node := range c.running() {
			if reply, err := request.RequestWith(c.t.Context(), c.at(node)); err == nil {
				codes = append(codes, reply.ErrorCode)
			}
		}
		if slices.Contains(codes, 0) {
			c.t.Fatal("the commit was decided without a partition")
		}
		return unless(slices.Contains(codes, kerr.ConcurrentTransactions.Code), "the answers are %v", codes)
	})
}

// A coordinator that gave an epoch out twice would have the new producer's batches taken for repeats.
func TestProducerEpochSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	c, cutPower := startForPowerCuts(t, 1)
	events := c.create("events", 1, settings{"flush.messages": "1"})
	events.transact(events.transactor("a"), kgo.TryCommit, "first")
	id, epoch, err := events.transactor("a").ProducerID(t.Context())
	must(t, err)

	cutPower(1)
	c.run(1)
	next := events.transactor("a")
	if nextID, nextEpoch, err := next.ProducerID(t.Context()); err != nil || nextID != id || nextEpoch <= epoch {
		t.Fatalf("producer %d at epoch %d was followed by %d at %d: %v", id, epoch, nextID, nextEpoch, err)
	}
	events.transact(next, kgo.TryCommit, "second")
	events.expectCommitted("first", "second")
}
