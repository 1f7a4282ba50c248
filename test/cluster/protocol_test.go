//go:build linux

package cluster

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol/batch"
	"millrace/test/rig"
)

// sequenced is a batch of one record from an idempotent producer. Sending it again stores nothing.
func sequenced(sequence int32, value []byte) []byte {
	var b kmsg.RecordBatch
	if err := b.ReadFrom(plain(value)); err != nil {
		panic(err)
	}
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = 1<<40, 0, sequence
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[batch.ChecksumStart-4:], crc32.Checksum(data[batch.ChecksumStart:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

// expectStored stores the batch with a sequence number, which must also be its offset.
func (tp *topic) expectStored(sequence int32) {
	tp.t.Helper()
	if offset := tp.store(sequenced(sequence, []byte("value"))); offset != int64(sequence) {
		tp.t.Fatalf("batch %d has offset %d", sequence, offset)
	}
}

func TestRepeatsAreRecognizedAfterFailover(t *testing.T) {
	t.Parallel()
	c := start(t, with(fixedLeaders))
	tp := c.create("events", 1, nil)
	for sequence := range int32(5) {
		tp.expectStored(sequence)
	}
	// The second time round, the leader may be one that knows the batches only from a copied log.
	for range 2 {
		leader := tp.leader(0)
		must(t, c.Node(leader).Wipe())
		for sequence := range int32(5) {
			tp.expectStored(sequence)
		}
		c.run(leader)
	}
	eventually(t, "a gap is refused", func() error {
		_, err := tp.produce(tp.leader(0), sequenced(6, nil))
		return unless(errors.Is(err, kerr.OutOfOrderSequenceNumber), "the answer is %v", err)
	})
	tp.expectStored(5)
	tp.awaitSameReplicas(0, 6)
}

func TestMinInSyncReplicas(t *testing.T) {
	t.Parallel()
	c := start(t, with(fixedLeaders))
	strict := c.create("strict", 1, settings{"min.insync.replicas": "3"})
	l := c.create("loaded", 2, settings{"min.insync.replicas": "3"}).load()
	lax := c.create("lax", 1, nil)
	strict.expectStored(0)

	follower := c.running(strict.leader(0))[0]
	c.Node(follower).Pause()
	eventually(t, "writes are refused", func() error {
		_, err := strict.produce(strict.leader(0, follower), sequenced(1, []byte("value")))
		if err == nil {
			t.Fatal("two replicas acknowledged a write")
		}
		return unless(errors.Is(err, kerr.NotEnoughReplicas), "the answer is %v", err)
	})
	c.Node(follower).Kill()
	lax.expectStored(0)
	c.run(follower)
	strict.expectStored(1)
	strict.awaitSameReplicas(0, 2)
	l.finish()
}

func (tp *topic) epochEnd(node int, current, epoch int32) (int32, int64, error) {
	request := kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: tp.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: current, LeaderEpoch: epoch}}},
	}}
	reply, err := request.RequestWith(tp.t.Context(), tp.at(node))
	if err != nil {
		return -1, -1, err
	}
	p := reply.Topics[0].Partitions[0]
	return p.LeaderEpoch, p.EndOffset, kerr.ErrorForCode(p.ErrorCode)
}

func TestLeaderEpochsAcrossFailover(t *testing.T) {
	t.Parallel()
	c := start(t, with(fixedLeaders))
	tp := c.create("events", 1, nil)
	for sequence := range int32(3) { // one batch in each of three reigns
		if leader := tp.leader(0); sequence > 0 {
			c.Node(leader).Kill()
			tp.leader(0)
			c.run(leader)
		}
		tp.expectStored(sequence)
	}
	tp.awaitSameReplicas(0, 3)
	files, err := tp.stored(1, 0)
	must(t, err)
	var epochs []int32
	for offset := range int64(3) {
		h, err := batch.ParseHeader(files.data[files.positions[offset]:])
		must(t, err)
		epochs = append(epochs, h.LeaderEpoch)
	}
	if epochs[0] >= epochs[1] || epochs[1] >= epochs[2] {
		t.Fatalf("the batches have the epochs %v", epochs)
	}
	eventually(t, "only the leader tells where epochs end, and only in its own", func() (all error) {
		p := tp.awaitInSync()[0]
		leader := int(p.Leader)
		for offset, epoch := range epochs {
			found, end, err := tp.epochEnd(leader, p.LeaderEpoch, epoch)
			all = errors.Join(all, err, unless(found == epoch && end == int64(offset)+1, "epoch %d is %d and ends at %d", epoch, found, end))
		}
		refuses := func(node int, current int32, want error) error {
			_, _, err := tp.epochEnd(node, current, epochs[0])
			return unless(errors.Is(err, want), "node %d answers %v in epoch %d, not %v", node, err, current, want)
		}
		return errors.Join(all, refuses(leader, epochs[1], kerr.FencedLeaderEpoch), refuses(leader, p.LeaderEpoch+1, kerr.UnknownLeaderEpoch),
			refuses(c.running(leader)[0], p.LeaderEpoch, kerr.NotLeaderForPartition))
	})
}

// sources notes the node from which a consumer last got records.
type sources struct{ last atomic.Int32 }

func (s *sources) OnFetchBatchRead(from kgo.BrokerMetadata, _ string, _ int32, _ kgo.FetchBatchMetrics) {
	s.last.Store(from.NodeID)
}

func TestConsumerReadsInItsRack(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Racks: map[int]string{1: "a", 2: "b", 3: "c"}})
	tp := c.createOn("events", nil, []int32{1, 2, 3})
	var from sources
	// franz-go leaves a dead follower only at its next recheck.
	l := tp.loadOf(100, kgo.Rack("c"), kgo.RecheckPreferredReplicaInterval(time.Second), kgo.WithHooks(&from))
	awaitSource := func(node int32) {
		eventually(t, "the consumer has moved", func() error { return unless(from.last.Load() == node, "it reads from node %d", from.last.Load()) })
		l.advance()
	}
	awaitSource(3)
	c.Node(3).Kill()
	awaitSource(1)
	c.run(3)
	awaitSource(3)
	l.finish()
	eventually(t, "a follower refuses a consumer with no rack", func() error {
		_, err := tp.fetch(3, 0, "")
		return unless(errors.Is(err, kerr.NotLeaderForPartition), "the answer is %v", err)
	})
}

func TestReplicasAreSpreadOverRacks(t *testing.T) {
	t.Parallel()
	racks := map[int]string{1: "a", 2: "a", 3: "b", 4: "b", 5: "c"}
	c := start(t, rig.ClusterOptions{Nodes: 5, Racks: racks})
	used := map[int32]bool{}
	for _, p := range c.create("events", 10, nil).awaitInSync() {
		var spread []string
		for _, node := range p.Replicas {
			spread, used[node] = append(spread, racks[int(node)]), true
		}
		slices.Sort(spread)
		if !slices.Equal(spread, []string{"a", "b", "c"}) {
			t.Errorf("partition %d lies on nodes %v, in racks %v", p.Partition, p.Replicas, spread)
		}
	}
	if len(used) != len(racks) {
		t.Errorf("only these nodes have replicas: %v", used)
	}
}

func TestTopicsChangeWhileANodeIsAway(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	deleted, replaced := c.create("deleted", 2, nil), c.create("replaced", 1, nil)
	for _, tp := range []*topic{deleted, replaced} {
		tp.expectStored(0)
		tp.awaitSameReplicas(0, 1)
	}
	c.Node(3).Kill()
	deleted.delete()
	replaced.delete()
	l := c.create("replaced", 3, nil).load()
	for _, p := range l.await("two replicas are in sync", c.running(), func(p described) bool { return len(p.ISR) == 2 }) {
		if len(p.Replicas) != 3 {
			t.Errorf("partition %d has the replicas %v", p.Partition, p.Replicas)
		}
	}
	c.run(3)
	deleted.awaitNoFiles()
	replaced.awaitNoFiles()
	l.finish()
}
