package groupcoord

import (
	"time"

	"millrace/broker/coordinator"
	"millrace/broker/coordinator/machine"
	"millrace/broker/group"
	"millrace/broker/group/offsets"
	"millrace/protocol/batch"
)

// stateMachine fits a group.State to the runtime.
type stateMachine struct {
	*group.State
	owner        *Coordinator
	seen         *topicChange
	confirmation uint64 // the one that it has asked for, if any
}

func (m *stateMachine) Loaded(now time.Time) {
	m.State.Loaded(now)
	if m.AwaitsConfirmation() {
		m.confirmation = m.owner.confirmations.Add(1)
		select {
		case m.owner.confirmationAsked <- struct{}{}:
		default:
		}
	}
}

func (m *stateMachine) Apply(h batch.Header, r batch.Record) error {
	producerID := int64(offsets.NoProducer)
	if h.Transactional() {
		producerID = h.ProducerID
	}
	return m.State.Apply(machine.Record{Key: r.Key, Value: r.Value}, producerID)
}

func (m *stateMachine) NextDeadline() time.Time {
	if m.seen.next.Load() != nil {
		return time.Time{}
	}
	return m.State.NextDeadline()
}

func (m *stateMachine) Tick(now time.Time, out *coordinator.Outbox) {
	m.catchUp(out)
	m.post(m.State.Tick(now), out)
}

// catchUp tells the machine of the changes to the topics that it has not seen.
func (m *stateMachine) catchUp(out *coordinator.Outbox) {
	for change := m.seen.next.Load(); change != nil; change = change.next.Load() {
		m.seen = change
		results := m.TopicsChanged(change.topics, change.deleted)
		if m.AwaitsConfirmation() && change.confirms >= m.confirmation {
			results = append(results, m.ConfirmTopics()...)
		}
		for _, result := range results {
			m.post(result, out)
		}
	}
}

func (*stateMachine) post(result machine.Result, out *coordinator.Outbox) {
	for records := range group.Units(result.Records) {
		out.Post(records, nil)
	}
	out.Post(nil, result.Replies)
}
