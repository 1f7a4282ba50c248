package cluster

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/errcode"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/protocol"
	"millrace/replication"
	"millrace/replication/transport"
)

// MetadataTopic is what Kafka calls its controller's log.
const MetadataTopic = "__cluster_metadata"

// Partition is a partition's placement, with its topic and number.
type Partition struct {
	metadata.Partition
	Topic  *metadata.Topic
	Number int32
}

// Group names the partition's Raft group.
func (p Partition) Group() string { return p.Topic.Group(p.Number) }

// AllPartitions lists every partition, in order.
func AllPartitions(state *metadata.State) []Partition {
	all := make([]Partition, 0, state.PartitionCount())
	for _, name := range slices.Sorted(maps.Keys(state.Topics)) {
		for i, p := range state.Topics[name].Partitions {
			all = append(all, Partition{p, state.Topics[name], int32(i)})
		}
	}
	return all
}

// FindPartition looks a partition up, or fails with UNKNOWN_TOPIC_OR_PARTITION.
func FindPartition(state *metadata.State, topic string, number int32) (Partition, error) {
	t := state.Topics[topic]
	if t == nil {
		return Partition{}, errcode.UnknownTopic(topic)
	}
	if number < 0 || int(number) >= len(t.Partitions) {
		return Partition{}, protocol.Errorf(kerr.UnknownTopicOrPartition, "topic %q has no partition %d", topic, number)
	}
	return Partition{t.Partitions[number], t, number}, nil
}

// Leader is the node that leads a Raft group, or NoNode.
func (c *Cluster) Leader(group string) metadata.NodeID {
	if leader, announced := c.Node.Mesh().Leader(group); announced.Serving {
		return leader
	}
	return replication.NoNode
}

// HasLeader reports whether this node knows a leader of a Raft group.
func (c *Cluster) HasLeader(group string) bool { return c.Leader(group) != replication.NoNode }

// PartitionLeader is NoNode for a partition that has no leader, or does not exist. The topic may be nil.
func (c *Cluster) PartitionLeader(t *partition.Topic, number int32) metadata.NodeID {
	if t == nil || int(number) >= len(t.Local) {
		return replication.NoNode
	}
	return c.Leader(t.Local[number].Group)
}

// InSyncNodes are the replicas that a leader has announced as in sync, and that this node sees up.
func (c *Cluster) InSyncNodes(p metadata.Partition, announced transport.Announcement) []metadata.NodeID {
	absent := func(m metadata.Member) bool { return !slices.Contains(announced.InSync, m.Node) || !c.IsPresent(m) }
	return metadata.NodesOf(slices.DeleteFunc(p.Hosts(), absent))
}

func (c *Cluster) anyPartition(matches func(group string) bool) bool {
	for t := range c.View().Topics() {
		for _, local := range t.Local {
			if matches(local.Group) {
				return true
			}
		}
	}
	return false
}
