package broker

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/txn"
	"millrace/protocol/batch"
)

// txnCommitTimeout bounds the wait for a majority to store a coordinator's record or a marker, or to sync a partition.
const txnCommitTimeout = 5 * time.Second

// txnCoordinator runs the transactional ids whose partitions of __transaction_state this node leads.
type txnCoordinator struct {
	*coordinator.Runtime[*txnMachine]
	broker    *Broker
	hosted    atomic.Pointer[partition.Topic]
	following sync.Mutex     // one follow at a time
	errands   sync.WaitGroup // what machines have started, since they must not wait
	stocking  atomic.Bool
	paused    atomic.Pointer[pauseLease]

	askedToSync atomic.Bool // see durable
}

func newTxnCoordinator(b *Broker) *txnCoordinator {
	c := &txnCoordinator{broker: b}
	settings := txn.DefaultConfig()
	settings.MaxTimeout, settings.IDExpiration = b.config.Transactions.MaxTimeout, b.config.Transactions.IDExpiration
	settings.OffsetsPartitions = int32(b.config.Groups.Partitions)
	c.Runtime = coordinator.New(coordinator.Options[*txnMachine]{
		CommitTimeout: txnCommitTimeout, Logger: b.logger.With().Str("topic", metadata.TransactionsTopic).Logger(),
		NewMachine: func(number, leaderEpoch int32) *txnMachine {
			settings := settings
			settings.MaxIDs = shareOf(b.config.Limits.MaxTransactionalIDs, c.topics(), metadata.TransactionsTopic)
			return &txnMachine{txn.New(settings, c.topics(), leaderEpoch, c.newProducerID), c, number, rand.Uint64()}
		},
	})
	return c
}

func (c *txnCoordinator) topics() groupTopics { return groupTopics{c.broker.partitions.View()} }

// follow catches up with the partitions' view.
func (c *txnCoordinator) follow() {
	if c.hosted.Load() == c.topics().view.Topic(metadata.TransactionsTopic) {
		return
	}
	c.following.Lock()
	defer c.following.Unlock()
	t := c.topics().view.Topic(metadata.TransactionsTopic)
	c.Host(t.Replicas())
	c.hosted.Store(t)
}

func (c *txnCoordinator) close() {
	c.setPause(nil)
	c.Close()
	c.errands.Wait()
}

func (c *txnCoordinator) newProducerID() (int64, bool) {
	id, ok := c.broker.producerIDs.take()
	if !ok && !c.stocking.Swap(true) {
		c.errands.Go(func() {
			defer c.stocking.Store(false)
			c.broker.stockProducerIDs()
		})
	}
	return id, ok
}

// serve answers a request of a kind that package txn takes, from a client or a broker.
func (c *txnCoordinator) serve(request kmsg.Request) kmsg.Response {
	c.broker.awaitOpened(metadata.TransactionsTopic)
	if end, ok := request.(*kmsg.EndTxnRequest); ok && end.Commit {
		c.awaitResumption()
	}
	c.follow()
	parts, arrived := txn.Split(request, max(c.Partitions(), 1)), time.Now()
	pending := make([]*coordinator.Pending, len(parts))
	for i, part := range parts {
		pending[i] = c.Do(part.Partition, arrived, func(m *txnMachine, token coordinator.Token, out *coordinator.Outbox) {
			m.catchUp()
			m.post(m.Handle(txn.Call{Token: txn.Token(token), Now: time.Now()}, part.Request), out)
		})
	}
	responses := make([]kmsg.Response, len(parts))
	for i, p := range pending {
		response, refusal := p.Wait()
		if refusal != nil {
			response = txn.Refuse(parts[i].Request, c.topics(), refusal.Code)
		}
		c.broker.reportFull(response)
		responses[i] = response
	}
	return txn.Merge(request, responses)
}

// txnMachine fits a txn.State to the runtime.
type txnMachine struct {
	*txn.State
	owner     *txnCoordinator
	partition int32
	stamp     uint64 // changes whenever commit markers are sent
}

func (m *txnMachine) Apply(_ batch.Header, r batch.Record) error {
	return m.State.Apply(txn.Record{Key: r.Key, Value: r.Value})
}

func (m *txnMachine) Tick(now time.Time, out *coordinator.Outbox) { m.post(m.State.Tick(now), out) }

// catchUp tells the machine what the cluster's metadata now says.
func (m *txnMachine) catchUp() {
	m.TopicsChanged(m.owner.topics())
	if m.owner.durable() {
		m.UseSyncs(m.owner.leaderEpoch)
	}
}

func (m *txnMachine) post(result txn.Result, out *coordinator.Outbox) {
	post(result.Records, result.Replies, out)
	if slices.ContainsFunc(result.Markers, func(marker txn.Marker) bool { return marker.Commit }) {
		m.stamp++
	}
	if markers := result.Markers; len(markers) > 0 {
		out.After(func() { m.sendMarkers(markers) })
	}
	if len(result.Syncs) > 0 {
		m.sendSyncs(result.Syncs)
	}
	for _, s := range result.Losses {
		m.owner.broker.logger.Warn().Str("transactionalId", s.TransactionalID).Str("topic", s.Partition.Topic).
			Int32("partition", s.Partition.Number).
			Msg("refused a commit and aborted the transaction, since the partition may have lost its records")
	}
}

// byLeader gives each node the tasks for the partitions that it leads.
func byLeader[Task any](b *Broker, tasks []Task, partitionOf func(Task) txn.Partition) map[metadata.NodeID][]Task {
	view, shares := b.partitions.View(), map[metadata.NodeID][]Task{}
	for _, task := range tasks {
		p := partitionOf(task)
		node := b.leadingNode(view.Topic(p.Topic), p.Number)
		shares[node] = append(shares[node], task)
	}
	return shares
}

// sendMarkers asks all the leaders at once.
func (m *txnMachine) sendMarkers(markers []txn.Marker) {
	for node, share := range byLeader(m.owner.broker, markers, partitionOfMarker) {
		m.owner.errands.Go(func() {
			outcomes := m.owner.broker.deliver(node, share)
			m.report(len(share), func(i int) txn.Result { return m.MarkerDone(time.Now(), share[i], outcomes[i]) })
		})
	}
}

// sendSyncs asks all the leaders at once.
func (m *txnMachine) sendSyncs(syncs []txn.Sync) {
	for node, share := range byLeader(m.owner.broker, syncs, partitionOfSync) {
		m.owner.errands.Go(func() {
			replies := m.owner.askToSync(node, share)
			m.report(len(share), func(i int) txn.Result {
				return m.SyncDone(time.Now(), share[i], replies[i].Outcome, replies[i].Epochs)
			})
		})
	}
}

// report gives the machine so many outcomes, unless it has been dropped.
func (m *txnMachine) report(count int, outcome func(i int) txn.Result) {
	m.owner.Tell(m.partition, func(current *txnMachine, out *coordinator.Outbox) {
		if current != m {
			return
		}
		m.catchUp()
		for i := range count {
			m.post(outcome(i), out)
		}
	})
}
