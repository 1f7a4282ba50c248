//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol/batch"
)

// requestMillis is how long a node may work on an admin request. It fits the clients' own limit.
const requestMillis = 10000

// topic is a topic of a test's cluster.
type topic struct {
	*cluster
	name       string
	id         [16]byte
	partitions int
}

// create leaves the number of replicas and their places to the cluster.
func (c *cluster) create(name string, partitions int, s settings) *topic {
	c.t.Helper()
	return c.createAs(kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: -1}, s)
}

// createOn makes one partition for each list of nodes.
func (c *cluster) createOn(name string, s settings, replicas ...[]int32) *topic {
	c.t.Helper()
	asked := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	for i, nodes := range replicas {
		asked.ReplicaAssignment = append(asked.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: nodes})
	}
	return c.createAs(asked, s)
}

func (c *cluster) createAs(asked kmsg.CreateTopicsRequestTopic, s settings) *topic {
	c.t.Helper()
	for name, value := range s {
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	tp, node := &topic{cluster: c, name: asked.Topic}, c.running()[0]
	eventually(c.t, "the topic exists", func() error {
		request := kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{asked}, TimeoutMillis: requestMillis}
		reply, err := request.RequestWith(c.t.Context(), c.at(node))
		if err != nil {
			return err
		}
		described, err := tp.describe(node)
		tp.id, tp.partitions = described.TopicID, len(described.Partitions)
		if err != nil {
			return errors.Join(err, kerr.ErrorForCode(reply.Topics[0].ErrorCode))
		}
		return nil
	})
	return tp
}

func (tp *topic) delete() {
	tp.t.Helper()
	eventually(tp.t, "the topic is deleted", func() error {
		request := kmsg.DeleteTopicsRequest{
			TopicNames: []string{tp.name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &tp.name}},
			TimeoutMillis: requestMillis,
		}
		reply, err := request.RequestWith(tp.t.Context(), tp.at(tp.running()[0]))
		if err != nil || reply.Topics[0].ErrorCode == kerr.UnknownTopicOrPartition.Code {
			return err
		}
		return kerr.ErrorForCode(reply.Topics[0].ErrorCode)
	})
}

// trim is DeleteRecords.
func (tp *topic) trim(partition int, before int64) {
	tp.t.Helper()
	request := kmsg.DeleteRecordsRequest{TimeoutMillis: requestMillis, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: tp.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: int32(partition), Offset: before}}},
	}}
	eventually(tp.t, "the records are deleted", func() error {
		reply, err := request.RequestWith(tp.t.Context(), tp.at(tp.leader(partition)))
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
	})
}

type described = kmsg.MetadataResponseTopicPartition

func (tp *topic) describe(node int) (none kmsg.MetadataResponseTopic, err error) {
	request := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &tp.name}}}
	reply, err := request.RequestWith(tp.t.Context(), tp.at(node))
	if err != nil {
		return none, err
	}
	return reply.Topics[0], kerr.ErrorForCode(reply.Topics[0].ErrorCode)
}

// await waits until each of the nodes describes every partition in a way that holds.
func (tp *topic) await(what string, nodes []int, holds func(described) bool) (last []described) {
	tp.t.Helper()
	eventually(tp.t, what, func() error {
		for _, node := range nodes {
			seen, err := tp.describe(node)
			if err != nil {
				return err
			}
			last = seen.Partitions
			if slices.ContainsFunc(last, func(p described) bool { return !holds(p) }) {
				return fmt.Errorf("node %d says %+v", node, last)
			}
		}
		return nil
	})
	return last
}

func (tp *topic) awaitInSync() []described {
	tp.t.Helper()
	return tp.await("all replicas are in sync", tp.running(), func(p described) bool { return len(p.ISR) == len(p.Replicas) })
}

func (tp *topic) awaitPreferredLeaders() []described {
	tp.t.Helper()
	return tp.await("the preferred replicas lead", tp.running(), func(p described) bool {
		return len(p.ISR) == len(p.Replicas) && p.Leader == p.Replicas[0]
	})
}

// leader waits until the running nodes, but for the given ones, name one of themselves.
func (tp *topic) leader(partition int, except ...int) int {
	tp.t.Helper()
	nodes := tp.running(except...)
	return int(tp.await("there is a leader", nodes, func(p described) bool {
		return int(p.Partition) != partition || slices.Contains(nodes, int(p.Leader))
	})[partition].Leader)
}

// produce sends a batch to partition 0 on one node, with acks=all.
func (tp *topic) produce(node int, records []byte) (offset int64, err error) {
	request := kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 2000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: tp.name, TopicID: tp.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
	}}
	reply, err := request.RequestWith(tp.t.Context(), tp.at(node))
	if err != nil {
		return -1, err
	}
	p := reply.Topics[0].Partitions[0]
	return p.BaseOffset, kerr.ErrorForCode(p.ErrorCode)
}

// store sends a batch to whoever leads partition 0, until it is acknowledged.
func (tp *topic) store(records []byte) (offset int64) {
	tp.t.Helper()
	eventually(tp.t, "a batch is acknowledged", func() (err error) {
		offset, err = tp.produce(tp.leader(0), records)
		return err
	})
	return offset
}

// plain is a batch of one record from no producer in particular.
func plain(value []byte) []byte {
	data, _ := batch.Single(value, time.Now().UnixMilli())
	return data
}

// fetch reads partition 0 on one node.
func (tp *topic) fetch(node int, offset int64, rack string) (none kmsg.FetchResponseTopicPartition, err error) {
	wanted, request := kmsg.NewFetchRequestTopicPartition(), kmsg.NewFetchRequest()
	wanted.FetchOffset, wanted.PartitionMaxBytes = offset, 1<<20
	request.Rack, request.Topics = rack, []kmsg.FetchRequestTopic{{
		Topic: tp.name, TopicID: tp.id,
		Partitions: []kmsg.FetchRequestTopicPartition{wanted},
	}}
	reply, err := request.RequestWith(tp.t.Context(), tp.at(node))
	if err != nil {
		return none, err
	}
	p := reply.Topics[0].Partitions[0]
	return p, kerr.ErrorForCode(p.ErrorCode)
}

// reassign moves partitions to the nodes given for them, and waits until they have arrived.
func (tp *topic) reassign(replicas map[int32][]int32) {
	tp.t.Helper()
	tp.beginReassignment(replicas)
	tp.await("the replicas have moved", tp.running(), func(p described) bool {
		nodes, moved := replicas[p.Partition]
		return !moved || slices.Equal(p.Replicas, nodes) && len(p.ISR) == len(nodes) && slices.Contains(nodes, p.Leader)
	})
}

func (tp *topic) beginReassignment(replicas map[int32][]int32) {
	tp.t.Helper()
	request := kmsg.NewAlterPartitionAssignmentsRequest()
	request.TimeoutMillis, request.Topics = requestMillis, []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: tp.name}}
	for _, p := range slices.Sorted(maps.Keys(replicas)) {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions,
			kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: p, Replicas: replicas[p]})
	}
	eventually(tp.t, "the reassignment is accepted", func() error {
		reply, err := request.RequestWith(tp.t.Context(), tp.at(tp.running()[0]))
		if err != nil || reply.ErrorCode != 0 {
			return fmt.Errorf("%+v: %w", reply, err)
		}
		for _, p := range reply.Topics[0].Partitions {
			err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
		}
		return err
	})
}
