//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/rig"
)

// holdSyncs lets no sync of the nodes end until release is called.
func (c *cluster) holdSyncs(nodes ...int) (release func()) {
	c.t.Helper()
	var releases []func()
	release = func() {
		for _, one := range releases {
			one()
		}
	}
	c.t.Cleanup(release)
	for _, node := range nodes {
		one, err := c.Node(node).HoldSyncs()
		if err != nil {
			fmt.Fprintf(os.Stderr, "SKIPPING %s: %v\n", c.t.Name(), err)
			c.t.Skip(err)
		}
		releases = append(releases, one)
	}
	return release
}

// produceWith sends a record to partition 0 on node 1, which may wait that long for its commit.
func (tp *topic) produceWith(acks kgo.Acks, timeout time.Duration) error {
	client := tp.client(kgo.SeedBrokers(tp.Node(1).Addr), kgo.RequestRetries(0), kgo.DisableIdempotentWrite(),
		kgo.RequiredAcks(acks))
	defer client.Close()
	request := kmsg.ProduceRequest{TimeoutMillis: int32(timeout.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{
		{Topic: tp.name, TopicID: tp.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: plain(nil)}}},
	}}
	reply, err := request.RequestWith(tp.t.Context(), client.SeedBrokers()[0]) // the client fills in acks
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
}

// expectCommitAwaitsSync shows that node 1, whose syncs are held, stores records but commits none until release.
func (tp *topic) expectCommitAwaitsSync(release func()) {
	tp.t.Helper()
	before, err := tp.fetch(1, 0, "")
	must(tp.t, err)
	end := before.HighWatermark
	must(tp.t, tp.produceWith(kgo.LeaderAck(), waitTimeout))
	err = tp.produceWith(kgo.AllISRAcks(), 200*time.Millisecond)
	if !errors.Is(err, kerr.RequestTimedOut) {
		tp.t.Fatalf("without a sync, acks=all is answered with %v", err)
	}
	held, err := tp.fetch(1, end, "")
	must(tp.t, err)
	if held.HighWatermark != end || len(held.RecordBatches) > 0 {
		tp.t.Fatalf("without a sync, a consumer gets %d bytes and the high watermark moves from %d to %d",
			len(held.RecordBatches), end, held.HighWatermark)
	}
	release()
	eventually(tp.t, "a consumer sees both records", func() error {
		after, err := tp.fetch(1, end, "")
		return errors.Join(err, unless(after.HighWatermark == end+2, "the high watermark is %d", after.HighWatermark))
	})
}

// awaitCommitsBy waits until node 1 commits a run of batches by the one rule, and nothing by the other. A busy
// machine may make a follower late, and then a sync wins.
func (tp *topic) awaitCommitsBy(rule, other string) {
	tp.t.Helper()
	const run = 10
	commits := func(rule string) float64 { return tp.metric(1, fmt.Sprintf("commits_total{rule=%q}", rule)) }
	eventually(tp.t, "the batches commit by "+rule, func() error {
		before, otherBefore := commits(rule), commits(other)
		for range run {
			if _, err := tp.produce(1, plain(nil)); err != nil {
				return err
			}
		}
		got, otherGot := commits(rule)-before, commits(other)-otherBefore
		return unless(got == run && otherGot == 0, "of %d, %v did, and %v by %s", run, got, otherGot, other)
	})
}

func TestCommitIsInMemoryOnlyWhileEveryReplicaAnswers(t *testing.T) {
	t.Parallel()
	c := start(t, unsynced(3, nil))
	tp := c.createOn("events", nil, []int32{1, 2, 3})
	tp.awaitPreferredLeaders()
	tp.awaitCommitsBy("memory", "disk")
	c.Node(3).Pause()
	tp.awaitCommitsBy("disk", "memory")
	c.Node(3).Resume()
	tp.awaitCommitsBy("memory", "disk")

	// The metric is the broker's own word. This is the kernel's.
	release := c.holdSyncs(1, 2)
	for range 10 {
		must(t, tp.produceWith(kgo.AllISRAcks(), waitTimeout))
	}
	c.Node(3).Pause()
	tp.expectCommitAwaitsSync(release)
}

func TestLoneBrokerCommitsOnlyWhatIsSynced(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 1})
	tp := c.create("events", 1, nil)
	tp.expectStored(0)
	tp.expectCommitAwaitsSync(c.holdSyncs(1))
}

func TestLoneBrokerMaySkipTheSync(t *testing.T) {
	t.Parallel()
	c := start(t, unsynced(1, nil, skipUnreplicatedSync))
	tp := c.create("events", 1, nil)
	tp.expectStored(0)
	c.holdSyncs(1)
	must(t, tp.produceWith(kgo.AllISRAcks(), waitTimeout))
	served, err := tp.fetch(1, 1, "")
	if err != nil || len(served.RecordBatches) == 0 {
		t.Errorf("a consumer does not get the record: %v", err)
	}
}
