package broker

import (
	"crypto/rand"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/config"
	"millrace/broker/coordinator"
	"millrace/broker/group"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/protocol/batch"
)

// groupCoordinator runs the groups whose partitions of __consumer_offsets this node leads.
type groupCoordinator struct {
	*coordinator.Runtime[*groupMachine]
	partitions *partition.Set
	latest     atomic.Pointer[topicChange]
	following  sync.Mutex // one advance at a time

	confirmations     atomic.Uint64 // how many machines have asked for confirmGroupTopics
	confirmationAsked chan struct{}
}

// topicChange is a link in a chain, along which each machine goes at its own pace. So one that is
// loading misses no deletion.
type topicChange struct {
	topics  groupTopics
	deleted []group.Topic // since the link before
	// confirms is the last confirmation that had been asked for when these topics were found to be current.
	confirms uint64
	next     atomic.Pointer[topicChange]
}

func newGroupCoordinator(partitions *partition.Set, settings config.Groups, maxGroups int, logger zerolog.Logger) *groupCoordinator {
	g := &groupCoordinator{partitions: partitions, confirmationAsked: make(chan struct{}, 1)}
	g.latest.Store(&topicChange{topics: groupTopics{partitions.View()}})
	g.Runtime = coordinator.New(coordinator.Options[*groupMachine]{
		CommitTimeout: settings.CommitTimeout, Logger: logger.With().Str("topic", metadata.OffsetsTopic).Logger(),
		NewMachine: func(_, _ int32) *groupMachine {
			var seed [32]byte
			_, _ = rand.Read(seed[:]) // it never fails
			seen := g.latest.Load()
			own := settings.Config
			own.MaxGroups = shareOf(maxGroups, groupTopics{partitions.View()}, metadata.OffsetsTopic)
			return &groupMachine{State: group.New(own, seen.topics, seed), owner: g, seen: seen}
		},
	})
	return g
}

// follow catches up with the partitions' view, and returns it.
func (g *groupCoordinator) follow() groupTopics {
	if last := g.latest.Load(); last.topics.view == g.partitions.View() {
		return last.topics
	}
	return g.advance(0)
}

// advance adds a link for the partitions' view.
func (g *groupCoordinator) advance(confirms uint64) groupTopics {
	g.following.Lock()
	defer g.following.Unlock()
	last, view := g.latest.Load(), g.partitions.View()
	change := &topicChange{topics: groupTopics{view}, confirms: confirms}
	for t := range last.topics.All() {
		if view.TopicByID(t.ID) == nil {
			change.deleted = append(change.deleted, t)
		}
	}
	last.next.Store(change)
	g.Host(view.Topic(metadata.OffsetsTopic).Replicas())
	g.latest.Store(change)
	g.Wake()
	return change.topics
}

// groupTopics shows a view to groups.
type groupTopics struct{ view *partition.View }

func groupTopic(t *partition.Topic) (group.Topic, bool) {
	if t == nil {
		return group.Topic{}, false
	}
	return group.Topic{Name: t.Name, ID: t.ID, Partitions: int32(len(t.Partitions))}, true
}

func (v groupTopics) ByName(name string) (group.Topic, bool) { return groupTopic(v.view.Topic(name)) }

func (v groupTopics) ByID(id [16]byte) (group.Topic, bool) { return groupTopic(v.view.TopicByID(id)) }

func (v groupTopics) All() iter.Seq[group.Topic] {
	return func(yield func(group.Topic) bool) {
		for t := range v.view.Topics() {
			if shown, _ := groupTopic(t); !yield(shown) {
				return
			}
		}
	}
}

// groupMachine fits a group.State to the runtime.
type groupMachine struct {
	*group.State
	owner        *groupCoordinator
	seen         *topicChange
	confirmation uint64 // the one that it has asked for, if any
}

func (m *groupMachine) Loaded(now time.Time) {
	m.State.Loaded(now)
	if m.AwaitsConfirmation() {
		m.confirmation = m.owner.confirmations.Add(1)
		offer(m.owner.confirmationAsked, struct{}{})
	}
}

func (m *groupMachine) Apply(h batch.Header, r batch.Record) error {
	producerID := int64(group.NoProducer)
	if h.Transactional() {
		producerID = h.ProducerID
	}
	return m.State.Apply(group.Record{Key: r.Key, Value: r.Value}, producerID)
}

func (m *groupMachine) NextDeadline() time.Time {
	if m.seen.next.Load() != nil {
		return time.Time{}
	}
	return m.State.NextDeadline()
}

func (m *groupMachine) Tick(now time.Time, out *coordinator.Outbox) {
	m.catchUp(out)
	m.post(m.State.Tick(now), out)
}

func (m *groupMachine) handle(call group.Call, request kmsg.Request, out *coordinator.Outbox) {
	m.catchUp(out)
	m.post(m.Handle(call, request), out)
}

func (m *groupMachine) catchUp(out *coordinator.Outbox) {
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

func (*groupMachine) post(result group.Result, out *coordinator.Outbox) {
	for records := range result.Units() {
		post(records, nil, out)
	}
	post(nil, result.Replies, out)
}

func post(records []group.Record, replies []group.Reply, out *coordinator.Outbox) {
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
