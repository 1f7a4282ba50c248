package broker

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/protocol"
	"millrace/replication"
)

// autoCreateMillis is how long a Metadata request waits for the topics that it creates.
const autoCreateMillis = 2000

const (
	// describedPartitionBytes is what a partition of three replicas takes in a Metadata reply, decoded and encoded.
	describedPartitionBytes = 200
	// unreservedPartitions are described so quickly that few such replies exist at once. They never wait for memory.
	unreservedPartitions = 2000
	// maxExpedited is how many elections one request may put ahead of those of idle partitions.
	maxExpedited = 256
)

// metadata reserves memory for the partitions, since a request of a few bytes may ask for all of them.
func (c *conn) metadata(request *kmsg.MetadataRequest) error {
	response := request.ResponseKind().(*kmsg.MetadataResponse)
	topics, live := c.describeTopics(request, response)
	var partitions int64
	for _, t := range topics {
		if t != nil {
			partitions += int64(len(t.Partitions))
		}
	}
	if partitions > unreservedPartitions {
		if err := c.reserve(c.memory.records, partitions*describedPartitionBytes, &c.leases.records); err != nil {
			return err
		}
	}
	room := maxExpedited
	for i, t := range topics {
		if t == nil {
			continue
		}
		response.Topics[i].Partitions = c.describePartitions(t, 0, len(t.Partitions), live)
		if len(request.Topics) > 0 && !c.fromConsole() {
			awaited := awaitedReplicas(t, response.Topics[i].Partitions, room)
			for _, r := range awaited {
				r.Expedite()
			}
			room -= len(awaited)
		}
	}
	return c.write(c.request.CorrelationID, response)
}

// awaitedReplicas are this node's replicas of a topic's partitions that have no leader. It gives none if there are more
// than limit: nothing tells which of them the client wants, and the rest would hold up partitions that have traffic.
func awaitedReplicas(t *partition.Topic, described []kmsg.MetadataResponseTopicPartition, limit int) (awaited []*replication.Replica) {
	for i := range described {
		r := t.Local[i].Replica
		if described[i].Leader >= 0 || r == nil {
			continue
		}
		if len(awaited) == limit {
			return nil
		}
		awaited = append(awaited, r)
	}
	return awaited
}

// describeTopics fills in all of a reply but its partitions. It returns the topic behind each entry, or nil, and the
// nodes that are up. A topic is described in the very reply that creates it, where Kafka has the client ask again.
func (c *conn) describeTopics(request *kmsg.MetadataRequest, response *kmsg.MetadataResponse) (topics []*partition.Topic, live []int32) {
	ctx, cancel := c.within(autoCreateMillis)
	defer cancel()
	view := c.partitions.View()
	cutOff := c.inMinority(view.State)
	for _, e := range c.endpoints(view.State) {
		if e.up {
			live = append(live, e.node)
		}
		if e.up || cutOff {
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: e.node, Host: e.host, Port: e.port, Rack: e.rack})
		}
	}
	add := func(name *string, id metadata.TopicID, t *partition.Topic, err error) {
		topic := kmsg.NewMetadataResponseTopic()
		topic.Topic, topic.TopicID, topic.ErrorCode = name, id, codeOf(err)
		if t != nil {
			topic.Topic, topic.TopicID, topic.IsInternal = &t.Name, t.ID, metadata.IsInternal(t.Name)
		}
		if errors.Is(err, errMayNotCreate) {
			topic.IsInternal = metadata.IsInternal(*name)
		}
		if request.IncludeTopicAuthorizedOperations && topic.Topic != nil && !errors.Is(err, kerr.InvalidRequest) && !errors.Is(err, kerr.TopicAuthorizationFailed) {
			topic.AuthorizedOperations = c.caller().operations(acl.Topic, *topic.Topic)
		}
		response.Topics, topics = append(response.Topics, topic), append(topics, t)
	}
	hasID := func(t kmsg.MetadataRequestTopic) bool { return t.TopicID != [16]byte{} || t.Topic == nil }
	switch byID := slices.ContainsFunc(request.Topics, hasID); {
	case request.Topics == nil || request.Version == 0 && len(request.Topics) == 0:
		for _, name := range slices.Sorted(maps.Keys(view.State.Topics)) {
			if c.holds(topicDescribe, name) {
				add(nil, metadata.TopicID{}, view.Topic(name), nil)
			}
		}
	case byID && request.Version < 12:
		for _, asked := range request.Topics {
			add(new(""), asked.TopicID, nil, kerr.InvalidRequest)
		}
		response.Brokers = nil
		return topics, live
	case byID:
		once(request.Topics, func(t kmsg.MetadataRequestTopic) [16]byte { return t.TopicID }, func(asked kmsg.MetadataRequestTopic, _ bool) {
			if t, err := c.findFor(topicDescribe, view, "", asked.TopicID, true); hasID(asked) {
				add(nil, asked.TopicID, t, err)
			}
		})
	default:
		create := c.config.AutoCreateTopics && (request.AllowAutoTopicCreation || request.Version < 4)
		once(request.Topics, func(t kmsg.MetadataRequestTopic) string { return *t.Topic }, func(asked kmsg.MetadataRequestTopic, _ bool) {
			t, err := c.findOrCreate(ctx, *asked.Topic, create)
			add(asked.Topic, metadata.TopicID{}, t, err)
		})
	}
	response.ClusterID, response.ControllerID = &view.State.ClusterID, c.adminNode()
	if request.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = c.clusterOperations()
	}
	return topics, live
}

// clusterOperations is empty for a client that may not describe the cluster.
func (c *conn) clusterOperations() int32 {
	if !c.may(clusterDescribe, acl.ClusterName) {
		return 0
	}
	return c.caller().operations(acl.Cluster, acl.ClusterName)
}

var errMayNotCreate = protocol.Errorf(kerr.TopicAuthorizationFailed, "the topic does not exist, and you may not create it")

func (c *conn) findOrCreate(ctx context.Context, name string, create bool) (*partition.Topic, error) {
	if t, err := c.findFor(topicDescribe, c.partitions.View(), name, metadata.TopicID{}, false); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return t, err
	}
	if create && c.requireEither(clusterCreate, topicCreate, name) != nil {
		return nil, errMayNotCreate
	}
	if err := metadata.CheckName(name); err != nil {
		return nil, err
	}
	if c.controller.Stalled() { // the others may have created it since
		return nil, kerr.LeaderNotAvailable
	}
	if create && metadata.IsInternal(name) {
		if t, err := c.internalTopic(ctx, name); err == nil {
			_ = c.awaitPartitions(ctx, t.ID, 0) // the reply shows which have no leader
		}
	} else if create && ctx.Err() == nil {
		created, err := c.createTopic(ctx, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}, false)
		c.changed(acl.Topic, name, "create on first use", err)
		switch {
		case err == nil, errors.Is(err, kerr.TopicAlreadyExists):
			c.reconcile(ctx)
			_ = c.awaitPartitions(ctx, created.ID, 0) // the reply shows which have no leader
		case errors.Is(err, replication.ErrTimeout):
			return nil, kerr.LeaderNotAvailable
		default:
			c.noisy.Warn().Err(err).Str("topic", name).Msg("cannot create a topic that a client asked for")
			return nil, err
		}
	}
	return c.partitions.View().Find(name, metadata.TopicID{}, false)
}

// describePartitions describes those in [from, to).
func (c *conn) describePartitions(t *partition.Topic, from, to int, live []int32) []kmsg.MetadataResponseTopicPartition {
	replies := make([]kmsg.MetadataResponseTopicPartition, to-from)
	for i := from; i < to; i++ {
		reply := &replies[i-from]
		reply.Default()
		reply.Partition, reply.Replicas = int32(i), wireNodes(t.Partitions[i].Assigned())
		reply.ISR = make([]int32, 0, len(reply.Replicas))
		leader, claim := c.node.Mesh().Leader(t.Local[i].Group)
		if claim.Serving && slices.Contains(live, int32(leader)) {
			reply.Leader, reply.LeaderEpoch = int32(leader), int32(claim.Term)
		} else {
			reply.Leader, reply.ErrorCode, claim.InSync = -1, kerr.LeaderNotAvailable.Code, nil
		}
		_, _, err := t.Leader(int32(i), -1)
		for _, node := range reply.Replicas {
			switch {
			case !slices.Contains(live, node), node == c.config.NodeID && err != nil && !errors.Is(err, replication.ErrNotLeader):
				reply.OfflineReplicas = append(reply.OfflineReplicas, node)
			case slices.Contains(claim.InSync, metadata.NodeID(node)):
				reply.ISR = append(reply.ISR, node)
			}
		}
	}
	return replies
}

func wireNodes(members []metadata.Member) []int32 {
	nodes := make([]int32, len(members))
	for i, m := range members {
		nodes[i] = int32(m.Node)
	}
	return nodes
}
