package groupcoord

import (
	"time"

	"millrace/broker/coordinator"
	"millrace/broker/group"
	"millrace/protocol/batch"
)

// machine fits a group.State to the runtime.
type machine struct {
	*group.State
	owner        *Coordinator
	seen         *topicChange
	confirmation uint64 // the one that it has asked for, if any
}

func (m *machine) Loaded(now time.Time) {
	m.State.Loaded(now)
	if m.AwaitsConfirmation() {
		m.confirmation = m.owner.confirmations.Add(1)
		select {
		case m.owner.confirmationAsked <- struct{}{}:
		default:
		}
	}
}

func (m *machine) Apply(h batch.Header, r batch.Record) error {
	producerID := int64(group.NoProducer)
	if h.Transactional() {
		producerID = h.ProducerID
	}
	return m.State.Apply(group.Record{Key: r.Key, Value: r.Value}, producerID)
}

func (m *machine) NextDeadline() time.Time {
	if m.seen.next.Load() != nil {
		return time.Time{}
	}
	return m.State.NextDeadline()
}

func (m *machine) Tick(now time.Time, out *coordinator.Outbox) {
	m.catchUp(out)
	m.post(m.State.Tick(now), out)
}

// catchUp tells the machine of the changes to the topics that it has not seen.
func (m *machine) catchUp(out *coordinator.Outbox) {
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

func (*machine) post(result group.Result, out *coordinator.Outbox) {
	for records := range result.Units() {
		Post(records, nil, out)
	}
	Post(nil, result.Replies, out)
}

// Post adds records, which are written as one unit, and replies to an outbox.
func Post(records []group.Record, replies []group.Reply, out *coordinator.Outbox) {
	if len(records) > 0 {
		unit := out.Unit()
		for _, r := range records {
			unit.Add(r.Key, r.Value)
		}
	}
	for _, reply := range replies {
		out.Reply(coordinator.Token(reply.Token), reply.Response)
	}
}
