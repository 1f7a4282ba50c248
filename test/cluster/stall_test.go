//go:build linux

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/admin"
	"millrace/test/rig"
)

const (
	stalledLine   = "a data directory's disk is"
	recoveredLine = "a data directory's disk is answering again"
)

var quickStalls = settings{"disk.stall.timeout.ms": "2000"}

// delayDisk skips the test where a broker cannot be traced.
func (c *cluster) delayDisk(node int, calls rig.DiskCalls, delay time.Duration, dirs ...string) (release func()) {
	c.t.Helper()
	release, err := c.Node(node).DelayDisk(calls, delay, dirs...)
	if err != nil {
		fmt.Fprintf(os.Stderr, "SKIPPING %s: %v\n", c.t.Name(), err)
		c.t.Skip(err)
	}
	c.t.Cleanup(release)
	return release
}

// statusAt is the cluster as one node sees it.
func (c *cluster) statusAt(node int) (status admin.Status) {
	c.t.Helper()
	eventually(c.t, "the node gives a status", func() error {
		output, err := millrace(c.t, "cluster", "status", "--json", "--brokers", c.Node(node).Addr)
		return errors.Join(err, json.Unmarshal([]byte(output), &status))
	})
	return status
}

// produceOnce sends one batch, and waits longer for the reply than the test does.
func (tp *topic) produceOnce(node int) <-chan error {
	client := tp.client(kgo.SeedBrokers(tp.Node(node).Addr), kgo.RequestRetries(0), kgo.ProduceRequestTimeout(2*waitTimeout))
	request := kmsg.ProduceRequest{TimeoutMillis: int32(2 * waitTimeout.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{
		{Topic: tp.name, TopicID: tp.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: plain(nil)}}},
	}}
	result := make(chan error, 1)
	go func() {
		reply, err := request.RequestWith(tp.t.Context(), client.SeedBrokers()[0])
		if err == nil {
			err = kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
		}
		result <- err
	}()
	return result
}

func expectRefused(t *testing.T, result <-chan error) {
	t.Helper()
	select {
	case err := <-result:
		if err == nil {
			t.Fatal("a batch was acknowledged by a hung disk")
		}
	case <-time.After(waitTimeout):
		t.Fatal("a produce still waits for a hung disk")
	}
}

func TestALeaderWithAHungDiskGivesWayAndComesBack(t *testing.T) {
	t.Parallel()
	c := start(t, with(quickStalls))
	events := c.createOn("events", nil, []int32{1, 2, 3}, []int32{2, 3, 1})
	pairs := c.createOn("pairs", nil, []int32{1, 2}, []int32{2, 1}, []int32{2, 3})
	idle, other := c.createOn("idle", nil, []int32{2, 1, 3}), c.createOn("other", nil, []int32{1, 3, 2})
	events.awaitPreferredLeaders()
	other.awaitPreferredLeaders()
	other.store(plain(nil))
	c.operate("status", "--wait", "1m") // for the witnesses
	l, paired := events.load(), pairs.load()

	release := c.delayDisk(1, rig.AllDiskCalls, rig.Hang)
	expectRefused(t, other.produceOnce(1))
	l.advance()
	paired.advance()
	paired.drain()
	for _, tp := range []*topic{events, idle} {
		tp.await("node 1 neither leads nor is in sync", c.running(), func(p described) bool {
			return p.Leader > 1 && len(p.ISR) == 2 && !slices.Contains(p.ISR, 1)
		})
	}
	must(t, c.probe(1, "/readyz", http.StatusServiceUnavailable))
	c.awaitMetric(1, "millrace_disk_stalled", 1)
	c.awaitMetric(2, "millrace_disk_stalled", 0)
	for _, node := range []int{1, 2} {
		s := c.statusAt(node)
		if n := s.Nodes[0]; s.Healthy || n.Ready || !strings.Contains(fmt.Sprint(n.Faults), c.Node(1).DataDir) {
			t.Errorf("node %d gives the status %+v", node, s)
		}
	}
	c.awaitStatus("disk-stalled")
	reply, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), c.at(1))
	must(t, err)
	if len(reply.Brokers) != 2 || reply.ControllerID == 1 {
		t.Errorf("node 1 sends clients to %+v, and admin requests to node %d", reply.Brokers, reply.ControllerID)
	}

	release()
	c.awaitOutput(1, recoveredLine)
	events.awaitPreferredLeaders()
	idle.awaitInSync()
	must(t, c.Node(1).AwaitReady())
	if lines := strings.Count(c.Node(1).Output(), stalledLine); lines != 2 {
		t.Errorf("node 1 has %d lines about its disk", lines)
	}
	l.finish()
	paired.verify()
}

func TestSIGTERMEndsANodeWithAHungDisk(t *testing.T) {
	t.Parallel()
	c := start(t, with(quickStalls))
	events := c.createOn("events", nil, []int32{1, 2, 3})
	events.awaitPreferredLeaders()
	l := events.load()
	release := c.delayDisk(1, rig.WritesAndSyncs, rig.Hang)
	err := c.Node(1).Stop() // before the node has noticed
	if exit, _ := errors.AsType[*exec.ExitError](err); exit == nil || exit.ExitCode() != 1 {
		t.Fatalf("the stop ended with %v", err)
	}
	c.awaitOutput(1, "stopping without a sync")
	release()
	l.advance()
	c.run(1)
	c.awaitOutput(1, "recovering from an unclean stop")
	l.finish()
}

func TestTopicsAreCreatedWhileTheControllersLeaderCannotSync(t *testing.T) {
	t.Parallel()
	c := start(t, with(quickStalls))
	c.operate("status", "--wait", "1m")
	stuck := int(c.statusAt(1).Controller.Leader)
	release := c.delayDisk(stuck, rig.Syncs, rig.Hang)
	c.awaitOutput(stuck, stalledLine)
	eventually(t, "another node leads the controller", func() error {
		leader := int(c.statusAt(stuck).Controller.Leader)
		return unless(leader > 0 && leader != stuck, "node %d does", leader)
	})
	_, err := millrace(t, "topic", "create", "events", "--partitions", "3", "--brokers", c.Node(stuck).Addr)
	must(t, err)
	events := &topic{cluster: c, name: "events", partitions: 3}
	events.await("the others lead", c.running(stuck), func(p described) bool { return p.Leader > 0 && int(p.Leader) != stuck })
	described, err := events.describe(c.running(stuck)[0])
	must(t, err)
	events.id = described.TopicID
	eventually(t, "a batch is acknowledged", func() error {
		_, err := events.produce(events.leader(0, stuck), plain(nil))
		return err
	})
	if _, err := events.describe(stuck); !errors.Is(err, kerr.LeaderNotAvailable) {
		t.Errorf("the node that cannot store the new topic describes it with %v", err)
	}
	release()
	events.awaitInSync()
}

func TestLeadersStayWhileEveryDiskIsSlow(t *testing.T) {
	t.Parallel()
	c := start(t, with(quickStalls))
	events := c.create("events", 3, nil)
	before := events.awaitPreferredLeaders()
	events.store(plain(nil))
	var releases []func()
	for _, node := range c.running() {
		releases = append(releases, c.delayDisk(node, rig.Syncs, 1300*time.Millisecond))
	}
	for _, node := range c.running() {
		c.awaitOutput(node, stalledLine)
	}
	c.awaitOutput(1, "keeping the leaderships")
	events.store(plain(nil))
	must(t, c.probe(1, "/readyz", http.StatusOK)) // or a load balancer would drop every node
	c.expectUnhealthy(`"disk_stalled":true`)
	for _, release := range releases {
		release()
	}
	for _, node := range c.running() {
		c.awaitOutput(node, recoveredLine)
	}
	for i, p := range events.awaitPreferredLeaders() {
		if p.LeaderEpoch != before[i].LeaderEpoch {
			t.Errorf("partition %d went from leader epoch %d to %d", i, before[i].LeaderEpoch, p.LeaderEpoch)
		}
	}
}

func TestOneHungDirectoryTakesOnlyItsOwnReplicas(t *testing.T) {
	t.Parallel()
	d := startWithDisks(t, 3)
	events := d.createOn("events", nil, []int32{1, 2, 3}, []int32{1, 2, 3}, []int32{1, 2, 3}, []int32{2, 1, 3}, []int32{2, 1, 3})
	events.awaitPreferredLeaders()
	events.load().drain() // so that each replica has a file
	release := d.delayDisk(1, rig.WritesAndSyncs, rig.Hang, d.links[1])
	d.awaitOutput(1, stalledLine)
	d.awaitOnlyFirstDisk(events)
	events.store(plain(nil))
	release()
	d.awaitOutput(1, recoveredLine)
	events.awaitPreferredLeaders()
}

func TestALoneBrokerWithAHungDiskRefusesWritesAndServesReads(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 1, Options: rig.Options{Settings: settings{"disk.stall.timeout.ms": "1000"}}})
	events := c.create("events", 1, nil)
	events.store(plain(nil))
	release := c.delayDisk(1, rig.WritesAndSyncs, rig.Hang)
	expectRefused(t, events.produceOnce(1))
	if _, err := events.produce(1, plain(nil)); !errors.Is(err, kerr.KafkaStorageError) {
		t.Errorf("a later produce is answered with %v", err)
	}
	read, err := events.fetch(1, 0, "")
	must(t, errors.Join(err, unless(len(read.RecordBatches) > 0, "a fetch gets no records")))
	must(t, c.probe(1, "/readyz", http.StatusServiceUnavailable))
	release()
	events.store(plain(nil))
	must(t, c.Node(1).AwaitReady())
	c.stop(1)
}
