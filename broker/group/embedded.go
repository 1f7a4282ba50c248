package group

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/assignor"
	"millrace/broker/group/record"
)

// Classic consumers put their subscriptions and assignments in bytes that are opaque to the classic
// protocol. A later version of those only adds fields at the end.
const newestEmbeddedVersion = 3

// subscribedTopics reads only the part of a subscription that every version has.
func subscribedTopics(metadata []byte) ([]string, bool) {
	if len(metadata) < 2 {
		return nil, false
	}
	subscription, ok := readSubscription(slices.Concat([]byte{0, 0}, metadata[2:]))
	return subscription.Topics, ok
}

func readSubscription(metadata []byte) (subscription kmsg.ConsumerMemberMetadata, ok bool) {
	err := subscription.ReadFrom(metadata)
	return subscription, err == nil && subscription.Version >= 0
}

// writeAssignment answers in the version of the member's subscription.
func (v topicView) writeAssignment(runs []record.Run, subscription []byte) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	if len(subscription) >= 2 {
		assignment.Version = int16(min(binary.BigEndian.Uint16(subscription), newestEmbeddedVersion))
	}
	for _, run := range runs {
		if t, exists := v.ByID(run.TopicID); exists {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Name, Partitions: run.Partitions})
		}
	}
	return assignment.AppendTo(nil)
}

// own adds a topic's partitions to a set, unless the topic is gone.
func (v topicView) own(owned record.Owned, topic string, partitions []int32, epoch int32) {
	if t, exists := v.ByName(topic); exists {
		for _, p := range partitions {
			owned[assignor.Partition{Topic: t.ID, Index: p}] = epoch
		}
	}
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
