package wire

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/rig"
)

// A restartScenario sets something up and returns the check to make after the broker restarts.
type restartScenario func(c *conn) (check func(t *testing.T, c *conn))

// TestRestart takes every scenario through each restart together, since a JVM starts slowly.
func TestRestart(t *testing.T) {
	t.Parallel()
	scenarios := map[string]restartScenario{
		"records":         recordsSurvive,
		"topics":          topicsSurvive,
		"deleted records": deletedRecordsStayDeleted,
		"producer state":  producerStateSurvives,
		"transactions":    transactionsSurvive,
		"producer ids":    producerIDsStayDistinct,
		"leader epochs":   leaderEpochRises,
		"fetch sessions":  fetchSessionsEnd,
	}
	b := startBroker(t, nil)
	for _, how := range []struct {
		name string
		stop func(*rig.Broker) error
	}{
		{"SIGTERM", (*rig.Broker).Stop},
		{"SIGKILL", func(b *rig.Broker) error { b.Kill(); return nil }},
	} {
		t.Run(how.name, func(t *testing.T) {
			before := dial(t, b.Addr)
			checks := map[string]func(*testing.T, *conn){}
			for name, scenario := range scenarios {
				checks[name] = scenario(before)
			}
			if how.name == "SIGKILL" && checkpointsLogStartLate {
				delete(checks, "deleted records")
			}
			before.send(longPoll(1, position{before.newPartition(), 0})) // must not hold up the stop
			before.expectSilence()
			must(t, how.stop(b))
			must(t, b.Run())

			after := dial(t, b.Addr)
			for _, tp := range after.metadata(&kmsg.MetadataRequest{}).Topics {
				after.readyTopic(*tp.Topic, int32(len(tp.Partitions)))
			}
			for name, check := range checks {
				after.run(name, check)
			}
		})
	}
}

func recordsSurvive(c *conn) func(*testing.T, *conn) {
	p := c.newPartition(smallSegments)
	epoch := c.leaderEpoch(p)
	var stored [][]byte
	var timestamps []int64
	for i, with := range slices.Concat(codecs, slices.Repeat([]codec{plainCodec}, 6)) {
		timestamp := t0 + int64(i*7%12)
		b := batchAt(timestamp).sized(300_000).compressed(with)
		c.fill(p, b)
		stored, timestamps = append(stored, b.stored(int64(i), epoch)), append(timestamps, timestamp)
	}
	return func(t *testing.T, c *conn) {
		for offset, want := range stored {
			if got := c.fetchBytes(p, int64(offset)); !slices.Equal(got[:min(len(got), len(want))], want) {
				t.Errorf("the batch at offset %d has changed", offset)
			}
		}
		c.expectTimeLookups(p, timestamps, 0, epoch)
		equal(t, "next produce", c.produce(p, batchOf(1).bytes()), accepted(int64(len(stored))))
	}
}

func topicsSurvive(c *conn) func(*testing.T, *conn) {
	clusterID, kept, gone := c.describeCluster().ClusterID, c.newTopic(1, "max.message.bytes=1000"), c.newPartition()
	c.fill(gone, batchOf(1))
	c.createPartitions(false, growth(kept.name, 3))
	c.deleteTopic(gone.name)
	c.expectGone(gone.name)
	return func(t *testing.T, c *conn) {
		equal(t, "cluster id", c.describeCluster().ClusterID, clusterID)
		described := c.describe(kept.name)
		equal(t, "topic id", described.TopicID, kept.id)
		equal(t, "partitions", len(described.Partitions), 3)
		equal(t, "size limit", c.produce(kept.partition(2), batchOf(1).sized(1001).bytes()), refused(messageTooLarge))
		c.expectGone(gone.name)
		c.createTopic(topicSpec(gone.name, 1, 1))
		c.expectBounds(c.readyTopic(gone.name, 1).partition(0), 0, 0)
	}
}

func deletedRecordsStayDeleted(c *conn) func(*testing.T, *conn) {
	tp := c.newTopic(2)
	partly, wholly := tp.partition(0), tp.partition(1)
	c.fill(partly, batchOf(3), batchOf(3))
	c.fill(wholly, batchOf(3))
	c.deleteRecords(partly, 4)
	c.deleteRecords(wholly, 3)
	return func(t *testing.T, c *conn) {
		equal(t, "fetch at the start", c.fetchAt(partly, 4), read(4, 6, 3))
		equal(t, "fetch below the start", c.fetchAt(partly, 3), unread(offsetOutOfRange))
		equal(t, "produce to the emptied log", c.produce(wholly, batchOf(1).bytes()), produced{none, 3, -1, 3})
	}
}

func producerStateSurvives(c *conn) func(*testing.T, *conn) {
	p, early, late := c.newPartition(smallSegments), c.newProducerID(), c.newProducerID()
	c.play(p, early, step{2, 0, 1, accepted(0)})
	c.fill(p, batchOf(1).sized(mebibyte)) // leaves the early producer in a closed segment
	for i := range int32(6) {
		c.play(p, late, step{0, i, 1, accepted(int64(2 + i))})
	}
	return func(_ *testing.T, c *conn) {
		c.play(p, early, step{2, 0, 1, repeated(0)}, step{1, 1, 1, staleEpoch}, step{2, 2, 1, outOfOrder})
		c.play(p, late, step{0, 5, 1, repeated(7)}, step{0, 0, 1, outOfOrder}, step{0, 7, 1, outOfOrder})
		if !snapshotsOnlyLastBatch {
			for i := range int32(4) {
				c.play(p, late, step{0, 1 + i, 1, repeated(int64(3 + i))})
			}
		}
		c.play(p, late, step{0, 6, 1, accepted(8)})
	}
}

func producerIDsStayDistinct(c *conn) func(*testing.T, *conn) {
	last := max(c.newProducerID(), c.newProducerID())
	return func(t *testing.T, c *conn) {
		if id := c.newProducerID(); id <= last {
			t.Errorf("got id %d, but ids had reached %d before the restart", id, last)
		}
	}
}

func leaderEpochRises(c *conn) func(*testing.T, *conn) {
	p := c.newPartition()
	c.fill(p, batchAt(t0, t0, t0))
	old := c.leaderEpoch(p)
	return func(t *testing.T, c *conn) {
		current := c.leaderEpoch(p)
		if current <= old {
			t.Fatalf("the leader epoch went from %d to %d", old, current)
		}
		equal(t, "end of the old epoch", c.endOfEpoch(p, old, current), epochEnd{none, old, 3})
		equal(t, "end of the new epoch, still empty", c.endOfEpoch(p, current, current), epochEnd{none, current, 3})
		b := batchAt(t0+1, t0+1)
		c.fill(p, b)
		equal(t, "new batch", c.fetchBytes(p, 3), b.stored(3, current))
		for epoch := old; epoch < current; epoch++ {
			equal(t, fmt.Sprint("end of epoch ", epoch), c.endOfEpoch(p, epoch, current), epochEnd{none, old, 3})
		}
		equal(t, "end of the new epoch", c.endOfEpoch(p, current, current), epochEnd{none, current, 5})
		for query, want := range map[int64]listed{
			earliest: {none, 0, -1, old}, t0: {none, 0, t0, old}, t0 + 1: {none, 3, t0 + 1, current}, latest: {none, 5, -1, current},
		} {
			equal(t, fmt.Sprint("lookup of ", query), c.listOffset(p, query), want)
		}
		expectFenced(c, p, old, current)
		expectDivergence(c, p, old, 3)
	}
}

func expectFenced(c *conn, p partition, old, current int32) {
	equal(c.t, "fenced OffsetForLeaderEpoch", c.endOfEpoch(p, old, old), epochEnd{fencedLeaderEpoch, -1, -1})
	list := listOffsetsRequest(p, latest)
	list.Topics[0].Partitions[0].CurrentLeaderEpoch = old
	c.send(list)
	equal(c.t, "fenced ListOffsets", c.receiveListed(), unlisted(fencedLeaderEpoch))

	node := c.nodeID()
	c.eachVersionFrom(kmsg.Fetch, 9, func(t *testing.T, c *conn, version int16) {
		request := longPoll(1, position{p, 0})
		request.Topics[0].Partitions[0].CurrentLeaderEpoch = old
		reply := call[*kmsg.FetchResponse](c, request)
		equal(t, "fenced Fetch", only(t, c.fetchedOf(reply)), unread(fencedLeaderEpoch))
		leader := reply.Topics[0].Partitions[0].CurrentLeader
		equal(t, "leader hint", [2]int32{leader.LeaderID, leader.LeaderEpoch}, since(version, 16, [2]int32{node, current}, [2]int32{-1, -1}))
		equal(t, "endpoints", len(reply.Brokers), since(version, 16, 1, 0))
	})
}

// expectDivergence fetches as a reader who saw more of the old epoch than the log has.
func expectDivergence(c *conn, p partition, old int32, end int64) {
	request := longPoll(1, position{p, end + 1})
	request.Topics[0].Partitions[0].LastFetchedEpoch = old
	reply := call[*kmsg.FetchResponse](c, request)
	equal(c.t, "batches after a divergence", only(c.t, c.fetchedOf(reply)).Batches, nil)
	equal(c.t, "diverging epoch", reply.Topics[0].Partitions[0].DivergingEpoch,
		kmsg.FetchResponseTopicPartitionDivergingEpoch{Epoch: old, EndOffset: end})
}

func fetchSessionsEnd(c *conn) func(*testing.T, *conn) {
	s, _ := c.openSession(position{c.newPartition(), 0})
	return func(_ *testing.T, c *conn) { c.expectSessionError(s.id, s.epoch, fetchSessionIDNotFound) }
}
