package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/authz"
	"millrace/broker/config"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/quota"
	"millrace/broker/share"
	"millrace/broker/shareleader"
	"millrace/broker/sharestate"
)

// patiently waits longer than the test's socket does, so only a wake-up ends the fetch.
var patiently = waitingFor(time.Hour)

func TestShareDelivery(t *testing.T) {
	t.Parallel()
	options := shareOptions(t)
	options.Config.Groups.Settings.Least.LockDuration = time.Millisecond
	g := startGuarded(t, options)
	for name, test := range map[string]func(guarded){
		"whole batches":    testShareRepliesHoldOnlyTheBatchesAcquired,
		"sessions":         testShareSessions,
		"long polls":       testShareLongPolls,
		"minimum bytes":    testShareMinBytes,
		"locks and delays": testShareTimers,
		"transactions":     testShareIsolation,
		"first offsets":    testShareFirstOffsets,
		"resets":           testShareResetsAndDeletions,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := g
			g.t = t
			test(g)
		})
	}
}

func testShareRepliesHoldOnlyTheBatchesAcquired(g guarded) {
	q := g.shareQueue("batches")
	q.write(5, 5, 5, 5, 5)
	a, b := q.member("a"), q.member("b")
	a.expect("0-6:1 @0 @5", atMost(7))
	b.expect("7-9:1 @5", func(r *kmsg.ShareFetchRequest) { r.MaxBytes = 1 })
	b.expect("10-19:1 @10 @15", func(r *kmsg.ShareFetchRequest) { r.MaxRecords = 6 })
	b.ack(0, 0, share.Accept, kerr.InvalidRecordState)
	a.expect("5-6:2 20-24:1 @5 @10 @15 @20", acknowledging(5, 6, share.Release))
	a.expect("", acknowledging(0, 6, share.Accept))
	if s, _ := q.stats(); s.Counts != (share.Counts{StartOffset: 7, Backlog: 18, InFlight: 18}) {
		g.t.Errorf("the counts are %+v", s.Counts)
	}
}

func testShareSessions(g guarded) {
	q := g.shareQueue("sessions")
	q.write(2)
	a, b := q.member("a"), q.member("b")
	a.epoch = 1
	a.expect("SHARE_SESSION_NOT_FOUND")
	a.epoch = 0
	a.expect("INVALID_REQUEST", acknowledging(0, 0, share.Accept))
	a.epoch = 0
	a.expect("0-1:1 @0")
	a.epoch = 5
	a.expect("INVALID_SHARE_SESSION_EPOCH")

	again := q.member("a") // it takes over the session and its locks, which the first connection's end then leaves alone
	again.expect("")
	g.check(a.socket.Close())
	again.expect("", func(r *kmsg.ShareFetchRequest) {
		r.Topics, r.ForgottenTopicsData = nil, []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: q.id, Partitions: []int32{0}}}
	})
	b.expect("")
	again.epoch = -1
	again.expect("", acknowledging(0, 0, share.Accept))
	b.expect("1-1:2 @0")

	c := q.member("c")
	c.expect("")
	g.check(b.socket.Close())
	c.expect("1-1:3 @0", patiently)
	g.check(c.socket.Close())
	g.until("the share partition to be unloaded", func() bool {
		_, loaded := q.stats()
		return !loaded
	})
	q.member("d").expect("1-1:4 @0")
}

func testShareLongPolls(g guarded) {
	q := g.shareQueue("polls", "share.partition.max.record.locks=100")
	const members = 12
	replies := make(chan string, members)
	var polls sync.WaitGroup
	defer polls.Wait()
	for i := range members {
		m := q.member(fmt.Sprint(i))
		m.expect("")
		polls.Go(func() { replies <- m.fetch(atMost(1), patiently) })
	}
	var got, want []string
	for _, size := range []int{1, 1, 10} { // the last batch serves ten members, each of which must wake the next
		first := len(want)
		q.write(size)
		for i := range size {
			got, want = append(got, <-replies), append(want, fmt.Sprintf("%d-%[1]d:1 @%d", first+i, first))
		}
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		g.t.Errorf("the members got %q, want %q", got, want)
	}

	q = g.shareQueue("window", "share.partition.max.record.locks=100")
	q.write(100, 1)
	a, b := q.member("a"), q.member("b")
	a.expect("0-99:1 @0")
	a.expect("", patiently) // it is not kept from sending the acknowledgement that the group waits for
	b.expect("")
	polls.Go(func() { b.expect("100-100:1 @100", patiently) })
	a.ack(0, 0, share.Accept, nil)
}

func testShareMinBytes(g guarded) {
	q := g.shareQueue("bytes")
	choosy, other := q.member("choosy"), q.member("other")
	minBytes := func(r *kmsg.ShareFetchRequest) { r.MinBytes = 1000 }
	q.write(1)
	began := time.Now()
	choosy.expect("0-0:1 @0", minBytes, waitingFor(50*time.Millisecond))
	if waited := time.Since(began); waited < 50*time.Millisecond {
		g.t.Errorf("a fetch with too few bytes ended after %v", waited)
	}
	other.expect("")
	var polls sync.WaitGroup
	defer polls.Wait()
	polls.Go(func() { choosy.expect("2-101:1 @2", minBytes, patiently) })
	polls.Go(func() {
		other.expect("1-1:1 @1", patiently)
		q.write(100)
	})
	q.write(1)
}

func testShareTimers(g guarded) {
	q := g.shareQueue("timers", "share.record.lock.duration.ms=50", "share.retry.backoff.ms=100")
	q.write(1)
	began, a := time.Now(), q.member("a")
	a.expect("0-0:1 @0")
	a.expect("0-0:2 @0", patiently)
	if waited := time.Since(began); waited < 150*time.Millisecond {
		g.t.Errorf("a record came again after %v", waited)
	}

	q = g.shareQueue("delayed")
	_, err := kadm.NewClient(g.client()).AlterTopicConfigs(g.ctx, []kadm.AlterConfig{{Name: config.DeliveryDelay, Value: new("200")}}, q.name)
	g.check(err)
	g.cluster.Reconcile(g.ctx)
	began = time.Now()
	q.write(1)
	q.member("a").expect("0-0:1 @0", patiently)
	if waited := time.Since(began); waited < 199*time.Millisecond {
		g.t.Errorf("a delayed record came after %v", waited)
	}
}

func (g guarded) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(g.Addr()))...)
	g.check(err)
	g.t.Cleanup(client.Close)
	return client
}

func testShareIsolation(g guarded) {
	q := g.shareQueue("transactions", "share.isolation.level=read_committed")
	producer := g.client(kgo.TransactionalID("t"), kgo.DefaultProduceTopic(q.name))
	begin := func() {
		g.check(producer.BeginTransaction())
		g.check(producer.ProduceSync(g.ctx, kgo.StringRecord("v")).FirstErr())
	}
	begin() // 0, and its marker 1
	g.check(producer.EndTransaction(g.ctx, kgo.TryAbort))
	begin() // 2
	q.write(1)
	a := q.member("a")
	a.expect("")
	g.check(producer.EndTransaction(g.ctx, kgo.TryCommit)) // 4
	a.expect("2-3:1 @2 @3", patiently)
	a.ack(2, 3, share.Accept, nil)
	g.until("the stored start offset to pass the last marker", func() bool {
		a.expect("")
		summaries, _ := g.shareState.Summaries(g.ctx, []sharestate.Key{q.key()})
		return summaries[0].StartOffset == 5
	})
	q.configure()
	q.change(sharestate.KindReset, 0)
	a.expect("0-0:1 2-3:1 @0 @1 @2 @3", patiently)
}

func testShareFirstOffsets(g guarded) {
	q := g.shareQueue("latest", "share.auto.offset.reset=latest")
	q.write(3)
	a := q.member("a")
	a.expect("")
	a.epoch = -1
	a.expect("")
	q.write(2) // while nothing is loaded
	q.member("b").expect("3-4:1 @3")

	q = g.shareQueue("recent", "share.auto.offset.reset=by_duration:PT1H")
	old := &kgo.Record{Topic: q.name, Timestamp: time.Now().Add(-2 * time.Hour)}
	g.check(g.client().ProduceSync(g.ctx, old).FirstErr())
	q.write(4, 4)
	a = q.member("a")
	a.expect("1-2:1 @1", atMost(2))
	_, err := kadm.NewClient(g.client()).DeleteRecords(g.ctx, kadm.Offsets{q.name: {0: {Topic: q.name, At: 6}}})
	g.check(err)
	a.expect("6-8:1 @5", acknowledging(1, 2, share.Release))
}

func testShareResetsAndDeletions(g guarded) {
	q := g.shareQueue("resets")
	q.write(4)
	a := q.member("a")
	a.expect("0-3:1 @0")
	a.ack(0, 2, share.Accept, nil)
	q.change(sharestate.KindReset, 1)
	a.expect("1-3:1 @0", patiently)
	q.change(sharestate.KindDelete, 0)
	a.ack(1, 3, share.Accept, kerr.UnknownTopicOrPartition)
	a.expect("UNKNOWN_SERVER_ERROR", patiently)

	q.change(sharestate.KindCreate, 0)
	a.expect("0-3:1 @0", patiently)
	_, err := kadm.NewClient(g.client()).DeleteTopic(g.ctx, q.name)
	g.check(err)
	g.cluster.Reconcile(g.ctx)
	next := g.shareQueue(q.name)
	next.write(1)
	a.expect("UNKNOWN_TOPIC_ID ack:UNKNOWN_TOPIC_ID", acknowledging(0, 3, share.Accept))
	next.member("b").expect("0-0:1 @0")
}

func TestAnAcceptanceIsConfirmedOnlyOnceNoLoadCanMissIt(t *testing.T) {
	t.Parallel()
	g := startGuarded(t, shareOptions(t))
	store, q := g.breakableStore(), g.shareQueue("q")
	q.write(2, 2)
	a, b := q.member("a"), q.member("b")
	a.expect("0-1:1 @0", atMost(2))

	store.before.Store(new(func() error { return kerr.CoordinatorNotAvailable }))
	a.expect("NOT_LEADER_FOR_PARTITION ack:COORDINATOR_NOT_AVAILABLE", acknowledging(0, 1, share.Accept))
	a.expect("0-3:1 @0 @2", patiently)

	store.before.Store(new(func() error { // the write is committed, but only after another load has read the state
		g.shares.Void(q.key())
		b.expect("0-3:1 @0 @2")
		return nil
	}))
	a.ack(0, 3, share.Accept, kerr.NotLeaderForPartition)
}

// letterBox takes the dead letters below an offset, and fails for the rest.
type letterBox struct {
	sync.Mutex
	below int64
	taken []string
}

func (b *letterBox) Write(_ context.Context, _ string, _ *partition.Topic, _ int32, letters []share.Letters) (int64, error) {
	b.Lock()
	defer b.Unlock()
	for _, l := range letters {
		for offset := l.First; offset <= l.Last; offset++ {
			if offset >= b.below {
				return offset, errors.New("the box is full")
			}
			b.taken = append(b.taken, fmt.Sprint(offset, " ", l.Deliveries, " ", l.Rejected))
		}
	}
	return b.below, nil
}

func TestBackOffsAndDeadLettersSurviveARestart(t *testing.T) {
	t.Parallel()
	options, box := shareOptions(t), &letterBox{below: 1}
	g := startGuarded(t, options)
	g.shares.DeadLetters = box
	q := g.shareQueue("q", "share.delivery.count.limit=2", "errors.deadletterqueue.topic.name=dlq.q")
	q.write(6)
	a := q.member("a")
	a.expect("0-5:1 @0")
	a.expect("1-2:2 @0", acknowledging(1, 2, share.Release))
	a.ack(0, 1, share.Reject, nil)
	a.ack(2, 2, share.Release, nil)
	a.ack(3, 3, share.Accept, nil)
	q.configure("share.retry.backoff.ms=3600000", "errors.deadletterqueue.topic.name=dlq.q")
	a.ack(4, 4, share.Release, nil)
	want := share.Counts{StartOffset: 1, Backlog: 4, InFlight: 1, Retrying: 1, Archiving: 2, Dead: 1}
	q.untilStats("the dead letters to be blocked", func(s shareleader.Stats) bool {
		return s.DeadLettersBlocked && s.Blocked == "the box is full" && s.Counts == want
	})
	a.ack(5, 5, share.Renew, nil)
	a.ack(3, 3, share.Accept, kerr.InvalidRecordState)
	g.until("the first letter's end to be stored", func() bool {
		summaries, _ := g.shareState.Summaries(g.ctx, []sharestate.Key{q.key()})
		return summaries[0].StartOffset == 1
	})
	must(t, g.Close())

	q.guarded, box.below = startGuarded(t, options), 100
	q.shares.DeadLetters = box
	q.member("a").expect("5-5:1 @0", patiently)
	want = share.Counts{StartOffset: 4, Backlog: 2, InFlight: 1, Retrying: 1, Dead: 3}
	q.untilStats("the dead letters to be written", func(s shareleader.Stats) bool { return s.Blocked == "" && s.Counts == want })
	if want := []string{"0 1 true", "1 2 true", "2 2 false"}; !slices.Equal(box.taken, want) {
		t.Errorf("the dead letters are %q, want %q", box.taken, want)
	}
}

func TestShareRequestsObeyACLsQuotasAndTheSessionLimit(t *testing.T) {
	t.Parallel()
	options := shareOptions(t)
	options.Config.Access.Authorizer, options.Config.Share.MaxSessions = config.StandardAuthorizer, 1
	g := startGuarded(t, options)
	q := g.shareQueue("q")
	q.write(1, 5000, 1)
	rights := []acl.Entry{allow(authz.GroupRead, "q"), allow(authz.ClusterAlterConfigs, ""), allow(authz.TopicRead, "q")}
	g.only(rights...)
	a := q.member("a")
	a.expect("0-0:1 @0", atMost(1))
	q.member("b").expect("SHARE_SESSION_LIMIT_REACHED")
	g.only(rights[:2]...)
	a.expect("TOPIC_AUTHORIZATION_FAILED ack:TOPIC_AUTHORIZATION_FAILED", acknowledging(0, 0, share.Accept))
	g.only(rights...)
	g.limit(quota.Fetch, 100)
	if reply := a.send(acknowledging(0, 0, share.Accept)); reply.ThrottleMillis == 0 || len(reply.Topics[0].Partitions[0].AcquiredRecords) != 1 {
		t.Errorf("a fetch far over its quota got a throttle time of %d ms and %v", reply.ThrottleMillis, reply.Topics[0].Partitions[0].AcquiredRecords)
	}
	again := q.member("a") // the first connection is muted
	again.epoch = a.epoch
	again.expect("", acknowledging(1, 5000, share.Accept))
	if s, _ := q.stats(); s.StartOffset != 5001 || s.InFlight != 0 {
		t.Errorf("after a throttled fetch the counts are %+v", s.Counts)
	}
}

func TestShareStateFollowsTheLeader(t *testing.T) {
	t.Parallel()
	_, nodes := startGuardedCluster(t, time.Minute)
	nodes[0].only(allow(authz.GroupRead, "*"), allow(authz.TopicRead, "*"))
	topic, err := nodes[0].topics.Create(t.Context(), kmsg.CreateTopicsRequestTopic{Topic: "q", NumPartitions: 1, ReplicationFactor: 3}, false)
	must(t, err)
	on := func(node int) shareQueue { return shareQueue{nodes[node], "q", topic.ID} }
	lead := func(node int) (epoch int32) {
		nodes[node].until("the node to lead", func() bool {
			for _, g := range nodes {
				if r, _, err := g.cluster.View().Topic("q").Leader(0, -1); err == nil && g != nodes[node] {
					_ = r.TransferLeadership(t.Context(), nodes[node].cluster.Self.Member) // it is tried again
				}
			}
			_, status, err := nodes[node].cluster.View().Topic("q").Leader(0, -1)
			epoch = status.Epoch
			return err == nil
		})
		return epoch
	}
	lead(0)
	on(0).change(sharestate.KindCreate, 0)
	on(0).write(4)
	a := on(0).member("a")
	a.expect("0-3:1 @0", patiently)
	a.ack(1, 2, share.Accept, nil)

	epoch := lead(1)
	nodes[0].until("the old leader to name the new one", func() bool {
		reply := a.send(acknowledging(0, 0, share.Accept))
		p := reply.Topics[0].Partitions[0]
		return p.AcknowledgeErrorCode == kerr.NotLeaderForPartition.Code && p.CurrentLeader.LeaderEpoch == epoch &&
			len(reply.NodeEndpoints) == 1 && reply.NodeEndpoints[0].NodeID == 2
	})
	b := on(1).member("b")
	b.expect("0-0:1 3-3:1 @0", patiently)

	// The state says that offsets 4 to 9 are accepted, as if the log had lost them, and the next leader gives them out again.
	stored, err := nodes[1].shareState.Read(t.Context(), on(1).key(), epoch)
	must(t, err)
	ahead := sharestate.Write{Key: on(1).key(), LeaderEpoch: epoch, StateEpoch: stored.StateEpoch, DataEpoch: epoch, StartOffset: 10}
	must(t, errors.Join(nodes[1].shareState.Write(t.Context(), []sharestate.Write{ahead})()...))
	epoch = lead(2)
	on(2).write(8)
	c := on(2).member("c")
	c.expect("4-11:1 @4", patiently)

	// A later leader takes the state over, and this one has not heard of it.
	_, err = nodes[0].shareState.Read(t.Context(), on(2).key(), epoch+1)
	must(t, err)
	time.Sleep(50 * time.Millisecond) // the lease, for which that leader would wait
	on(2).write(1)
	c.expect("NOT_LEADER_FOR_PARTITION", patiently)
	for _, g := range nodes {
		g.stopping.Store(true)
	}
}

// heldQueue is a group with a topic whose only replica is on this node, and a member that holds its 3 records.
func (g guarded) heldQueue(name string) (shareQueue, *shareMember) {
	placed := []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{int32(g.cluster.ID())}}}
	asked := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: placed}
	topic, err := g.topics.Create(g.ctx, asked, false)
	g.check(err)
	g.until("the node to lead", func() bool {
		_, _, err := g.cluster.View().Topic(name).Leader(0, -1)
		return err == nil
	})
	q := shareQueue{g, name, topic.ID}
	q.change(sharestate.KindCreate, 0)
	q.write(3)
	m := q.member("a")
	m.expect("0-2:1 @0", patiently)
	return q, m
}

func TestALeaderThatIsBehindDropsNoDeadLetter(t *testing.T) {
	t.Parallel()
	_, nodes := startGuardedCluster(t, time.Minute)
	g, other, box := nodes[0], nodes[1], &letterBox{below: 100}
	g.shares.DeadLetters = box
	g.only(allow(authz.GroupRead, "*"), allow(authz.TopicRead, "*"), allow(authz.GroupAlterConfigs, "*"), allow(authz.TopicWrite, "*"))
	q, member := g.heldQueue("q")
	member.ack(0, 0, share.Reject, nil)
	q.untilStats("a record to be skipped", func(s shareleader.Stats) bool { return s.Dead == 1 })

	// The leader puts no metadata into force meanwhile, as when it is opening many replicas.
	held, release := make(chan struct{}), make(chan struct{})
	var holder sync.WaitGroup
	holder.Go(func() {
		g.cluster.Partitions.Reconcile(g.ctx, func() (*metadata.State, error) {
			close(held)
			<-release
			return nil, errors.New("held")
		})
	})
	catchUp := sync.OnceFunc(func() {
		close(release)
		holder.Wait()
	})
	defer catchUp()
	<-held
	must(t, g.cluster.ConfirmSettings(g.ctx, time.Now()))
	change := groupChange("q", "errors.deadletterqueue.topic.name", "dlq.q")
	must(t, kerr.ErrorForCode(askGuarded[*kmsg.IncrementalAlterConfigsResponse](other, change).Resources[0].ErrorCode))
	if g.cluster.SettingsConfirmed(time.Now()) {
		t.Error("a lease from before the change has outlasted its acknowledgement")
	}
	member.ack(1, 1, share.Reject, nil)
	if s, _ := q.stats(); s.Dead != 1 || s.Archiving != 1 {
		t.Errorf("after a rejection the counts are %+v", s.Counts)
	}
	must(t, g.cluster.ConfirmSettings(g.ctx, time.Now()))
	member.ack(2, 2, share.Reject, nil) // now with a lease
	catchUp()
	q.untilStats("the dead letters to be written", func(s shareleader.Stats) bool { return s.Dead == 3 })
	if want := []string{"1 1 true", "2 1 true"}; !slices.Equal(box.taken, want) {
		t.Errorf("the dead letters are %q, want %q", box.taken, want)
	}
	for _, g := range nodes {
		g.stopping.Store(true)
	}
}
