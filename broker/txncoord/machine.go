package txncoord

import (
	"slices"
	"time"

	"millrace/broker/coordinator"
	"millrace/broker/coordinator/machine"
	"millrace/broker/metadata"
	"millrace/broker/txn"
	"millrace/protocol/batch"
)

// stateMachine fits a txn.State to the runtime.
type stateMachine struct {
	*txn.State
	owner     *Coordinator
	partition int32
	stamp     uint64 // starts at random, and changes whenever commit markers are sent; see WithCommitsPaused
}

func (m *stateMachine) Apply(_ batch.Header, r batch.Record) error {
	return m.State.Apply(machine.Record{Key: r.Key, Value: r.Value})
}

func (m *stateMachine) Tick(now time.Time, out *coordinator.Outbox) { m.post(m.State.Tick(now), out) }

// catchUp tells the machine what the cluster's metadata now says.
func (m *stateMachine) catchUp() {
	m.TopicsChanged(m.owner.topics())
	if m.owner.durable() {
		m.UseSyncs(m.owner.leaderEpoch)
	}
}

func (m *stateMachine) post(result txn.Result, out *coordinator.Outbox) {
	out.Post(result.Records, result.Replies)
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
		m.owner.cluster.Logger.Warn().Str("transactionalId", s.TransactionalID).Str("topic", s.Partition.Topic).
			Int32("partition", s.Partition.Number).
			Msg("refused a commit and aborted the transaction, since the partition may have lost its records")
	}
}

// byLeader groups tasks by the nodes that lead their partitions.
func byLeader[Task any](c *Coordinator, tasks []Task, partitionOf func(Task) txn.Partition) map[metadata.NodeID][]Task {
	view, byNode := c.cluster.View(), map[metadata.NodeID][]Task{}
	for _, task := range tasks {
		p := partitionOf(task)
		node := c.cluster.PartitionLeader(view.Topic(p.Topic), p.Number)
		byNode[node] = append(byNode[node], task)
	}
	return byNode
}

// sendMarkers asks all the leaders at once.
func (m *stateMachine) sendMarkers(markers []txn.Marker) {
	for node, own := range byLeader(m.owner, markers, partitionOfMarker) {
		m.owner.calls.Go(func() {
			outcomes := m.owner.sendMarkers(node, own)
			m.report(len(own), func(i int) txn.Result { return m.MarkerDone(time.Now(), own[i], outcomes[i]) })
		})
	}
}

// sendSyncs asks all the leaders at once.
func (m *stateMachine) sendSyncs(syncs []txn.Sync) {
	for node, own := range byLeader(m.owner, syncs, partitionOfSync) {
		m.owner.calls.Go(func() {
			replies := m.owner.askToSync(node, own)
			m.report(len(own), func(i int) txn.Result {
				return m.SyncDone(time.Now(), own[i], replies[i].Outcome, replies[i].Epochs)
			})
		})
	}
}

// report passes outcomes to the machine, unless this node has lost its partition meanwhile.
func (m *stateMachine) report(count int, outcome func(i int) txn.Result) {
	m.owner.runtime.Update(m.partition, func(current *stateMachine, out *coordinator.Outbox) {
		if current != m {
			return
		}
		m.catchUp()
		for i := range count {
			m.post(outcome(i), out)
		}
	})
}
