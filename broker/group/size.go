package group

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
	"millrace/protocol"
)

// These are the most that a record takes beside its strings and metadata.
const (
	memberOverheadBytes = 64 // covers a member id that has yet to be made from a client id or an instance id
	offsetOverheadBytes = 64
)

func (ps protocols) size() (bytes int) {
	for _, p := range ps {
		bytes += len(p.Name) + len(p.Metadata)
	}
	return bytes
}

// size is what the member adds to its group's record, without its assignment.
func (m *classicMember) size() int {
	return memberOverheadBytes + 2*(len(m.clientID)+len(text(m.instanceID))) + len(m.clientHost) + m.protocols.size()
}

// outgrows reports whether a join would take a classic group past MaxBytes. A member that brings no more than
// before is let in even if the limit has been lowered, so that it can come back without a rebalance.
func (s *State) outgrows(g *classicGroup, r joinRequest) bool {
	growth := (&classicMember{
		instanceID: r.InstanceID, clientID: s.call.ClientID, clientHost: s.call.ClientHost, protocols: r.offered,
	}).size()
	if m := cmp.Or(g.static(r.InstanceID), g.members[r.MemberID]); m != nil {
		growth = r.offered.size() - m.protocols.size()
	}
	return growth > 0 && g.memberBytes+growth > s.config.MaxBytes
}

// assignmentsOutgrow reports whether the leader's assignments would take a classic group past MaxBytes.
func (s *State) assignmentsOutgrow(g *classicGroup, assignments map[string][]byte) bool {
	bytes := g.memberBytes
	for id := range g.members {
		bytes += len(assignments[id])
	}
	return bytes > s.config.MaxBytes
}

// fitsClassicGroup reports whether a consumer group's members, which have a record each, could share one.
func (s *State) fitsClassicGroup(g *consumerGroup) bool {
	bytes := 0
	for _, m := range g.members {
		bytes += len(m.id) + subscriptionSize(&m.Member)
	}
	return bytes <= s.config.MaxBytes
}

func subscriptionSize(m *record.Member) int {
	return memberOverheadBytes + len(m.ClientID) + len(m.ClientHost) + len(text(m.InstanceID)) + len(m.Rack) +
		namesSize(m.Topics) + protocols(m.Protocols).size()
}

func namesSize(names []string) (bytes int) {
	for _, name := range names {
		bytes += 1 + len(name)
	}
	return bytes
}

// size is that of the commit's records, each of which repeats the group's id and its topic's name.
func (c commitRequest) size() (bytes int64) {
	for _, t := range c.topics {
		for _, p := range t.partitions {
			bytes += int64(offsetOverheadBytes + len(c.group) + len(t.name) + min(len(p.metadata), record.MaxStringBytes))
		}
	}
	return bytes
}

// A repeated group or partition is answered each time, as in Kafka, so a short request could make a reply of any size.
const (
	maxRepeatedGroups     = 100
	maxRepeatedPartitions = 10_000
)

// CheckRepeats refuses a request that asks for the same descriptions or offsets over and over.
func CheckRepeats(request kmsg.Request) error {
	var groups, partitions int
	switch r := request.(type) {
	case *kmsg.DescribeGroupsRequest:
		groups = repeats(r.Groups)
	case *kmsg.ConsumerGroupDescribeRequest:
		groups = repeats(r.Groups)
	case *kmsg.OffsetFetchRequest:
		groups = repeats(each(r.Groups, func(g fetchGroup) string { return g.Group }))
		for _, g := range askedGroups(r) {
			partitions += repeatedPartitions(g.Topics)
		}
	}
	if groups > maxRepeatedGroups || partitions > maxRepeatedPartitions {
		return protocol.Errorf(kerr.InvalidRequest, "the request repeats %d groups and %d partitions; the limits are %d and %d",
			groups, partitions, maxRepeatedGroups, maxRepeatedPartitions)
	}
	return nil
}

func repeats[T cmp.Ordered](list []T) int {
	return len(list) - len(slices.Compact(slices.Sorted(slices.Values(list))))
}

func repeatedPartitions(topics []fetchTopic) (count int) {
	byTopic := map[Topic][]int32{}
	for _, t := range topics {
		key := Topic{Name: t.Topic, ID: t.TopicID}
		byTopic[key] = append(byTopic[key], t.Partitions...)
	}
	for _, partitions := range byTopic {
		count += repeats(partitions)
	}
	return count
}
