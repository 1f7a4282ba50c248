package interop

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/rig"
)

// Every client's members use these times, which the drivers repeat.
const (
	sessionTimeout    = 6 * time.Second
	heartbeatInterval = 300 * time.Millisecond
	commitInterval    = 100 * time.Millisecond
)

// Protocol is a value of Kafka's group.protocol.
type Protocol string

// The protocols of consumer groups.
const (
	Classic Protocol = "classic"
	KIP848  Protocol = "consumer"
)

// Membership is what a member is to join.
type Membership struct {
	Seeds        []string
	Group, Topic string
	Protocol     Protocol
}

const (
	groupTopic      = "shared"
	groupPartitions = 4
	roundRecords    = 50 // for each partition
)

// RunGroups has each client read a topic in a group of its own for each of its protocols. Members
// come and go while the node that coordinates all the groups is killed, and while it returns.
func RunGroups(t *testing.T, clients []Client) {
	s := startGroups(t)
	for _, c := range clients {
		for _, protocol := range c.Protocols {
			m := Membership{s.cluster.Seeds(), c.Name + "-" + string(protocol), groupTopic, protocol}
			s.groups = append(s.groups, &readingGroup{Membership: m, client: c})
		}
	}
	first := s.join()
	s.round()
	second := s.join()
	s.awaitMembers(2)

	victim := s.cluster.Node(s.coordinator())
	victim.Kill()
	first.cancel()
	third := s.join()
	s.awaitCommitted(false)
	first.leave() // before more is written: kcat commits, and does not print, a record that comes as it exits
	s.round()

	rig.Must(t, victim.Run())
	second.leave()
	s.round()
	third.leave()
	s.awaitCommitted(false)
}

type groupScenario struct {
	t       *testing.T
	cluster *rig.Cluster
	client  *kgo.Client
	groups  []*readingGroup
	written int64 // to each partition
}

// readingGroup is what one group's members have been given, between them.
type readingGroup struct {
	Membership
	client Client
	mu     struct {
		sync.Mutex
		read      map[[2]int64]bool // by partition and offset
		committed int64             // all below this was committed while the group had one member
	}
}

func startGroups(t *testing.T) *groupScenario {
	settings := map[string]string{
		"offsets.topic.num.partitions":         "1",
		"group.consumer.session.timeout.ms":    fmt.Sprint(sessionTimeout.Milliseconds()),
		"group.consumer.heartbeat.interval.ms": fmt.Sprint(heartbeatInterval.Milliseconds()),
	}
	if rig.Target() == rig.Kafka {
		settings["group.consumer.min.session.timeout.ms"], settings["group.consumer.min.heartbeat.interval.ms"] = "1", "1"
	}
	cluster, err := rig.StartCluster(rig.ClusterOptions{Nodes: 3, Options: rig.Options{
		Kind: rig.Target(), Dir: t.TempDir(), Settings: settings, JVMFlags: rig.QuickJVM,
	}})
	rig.Must(t, err)
	cluster.CloseAfter(t)
	s := &groupScenario{t: t, cluster: cluster}
	s.client = Connect(t, cluster.Node(1), kgo.SeedBrokers(cluster.Seeds()...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression())) // KafkaJS cannot read snappy
	if _, err := kadm.NewClient(s.client).CreateTopic(Context(t), groupPartitions, 3, nil, groupTopic); err != nil {
		t.Fatal(err)
	}
	return s
}

// members are one member of each group.
type members struct {
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (c *members) leave() {
	c.cancel()
	c.running.Wait()
}

func (s *groupScenario) join() *members {
	ctx, cancel := context.WithCancel(s.t.Context())
	c := &members{cancel: cancel}
	s.t.Cleanup(c.leave)
	for _, g := range s.groups {
		c.running.Go(func() {
			err := g.client.Join(ctx, g.Membership, func(partition int32, offset int64) {
				g.mu.Lock()
				defer g.mu.Unlock()
				if g.mu.read == nil {
					g.mu.read = map[[2]int64]bool{}
				}
				g.mu.read[[2]int64{int64(partition), offset}] = true
				if offset == 0 && g.mu.committed > 0 {
					s.t.Errorf("%s began partition %d again, after committing offset %d", g.Group, partition, g.mu.committed)
				}
			})
			if ctx.Err() == nil {
				s.t.Errorf("a member of %s gave up: %v", g.Group, err)
			}
		})
	}
	return c
}

// round writes more records, and waits until every group has read and committed all.
func (s *groupScenario) round() {
	var records []*kgo.Record
	for i := range int32(groupPartitions * roundRecords) {
		records = append(records, &kgo.Record{Topic: groupTopic, Partition: i % groupPartitions, Value: []byte("x")})
	}
	rig.Must(s.t, s.client.ProduceSync(Context(s.t), records...).FirstErr())
	s.written += roundRecords
	s.awaitCommitted(true)
	s.await(func(g *readingGroup) error {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.mu.committed = roundRecords
		if int64(len(g.mu.read)) != groupPartitions*s.written {
			return fmt.Errorf("it has read %d of %d records", len(g.mu.read), groupPartitions*s.written)
		}
		return nil
	})
}

func (s *groupScenario) await(check func(*readingGroup) error) {
	s.t.Helper()
	for _, g := range s.groups {
		Await(s.t, func() error {
			if s.t.Failed() {
				s.t.FailNow()
			}
			if err := check(g); err != nil {
				return fmt.Errorf("%s: %w", g.Group, err)
			}
			return nil
		})
	}
}

// awaitCommitted wants every group's offsets at the end. Unless it may wait, the first answer must show that.
func (s *groupScenario) awaitCommitted(wait bool) {
	s.t.Helper()
	s.await(func(g *readingGroup) error {
		// A new client each time, since franz-go keeps asking a dead coordinator for offsets.
		client, err := newFranzClient("", kgo.SeedBrokers(g.Seeds...))
		if err != nil {
			return err
		}
		defer client.Close()
		offsets, err := kadm.NewClient(client).FetchOffsets(s.t.Context(), g.Group)
		if err := errors.Join(err, offsets.Error()); err != nil {
			return err
		}
		for p := range int32(groupPartitions) {
			if o, _ := offsets.Lookup(groupTopic, p); o.At != s.written && wait {
				return fmt.Errorf("partition %d is committed at %d of %d", p, o.At, s.written)
			} else if o.At != s.written {
				s.t.Fatalf("%s: the committed offset of partition %d went from %d to %d", g.Group, p, s.written, o.At)
			}
		}
		return nil
	})
}

// awaitMembers also shows that each group speaks the protocol that was asked for.
func (s *groupScenario) awaitMembers(want int) {
	s.t.Helper()
	admin := kadm.NewClient(s.client)
	s.await(func(g *readingGroup) (err error) {
		var state string
		var members int
		if g.Protocol == Classic {
			var groups kadm.DescribedGroups
			groups, err = admin.DescribeGroups(s.t.Context(), g.Group)
			state, members = groups[g.Group].State, len(groups[g.Group].Members)
		} else {
			var groups kadm.DescribedConsumerGroups
			groups, err = admin.DescribeConsumerGroups(s.t.Context(), g.Group)
			state, members = groups[g.Group].State, len(groups[g.Group].Members)
		}
		if err == nil && (state != "Stable" || members != want) {
			err = fmt.Errorf("it is %q with %d members, want %d", state, members, want)
		}
		return err
	})
}

func (s *groupScenario) coordinator() int {
	reply, err := (&kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{s.groups[0].Group}}).RequestWith(Context(s.t), s.client)
	if err != nil || reply.Coordinators[0].ErrorCode != 0 {
		s.t.Fatalf("find the coordinator: %v, %+v", err, reply)
	}
	return int(reply.Coordinators[0].NodeID)
}
