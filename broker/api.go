package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/admin"
	"millrace/protocol"
)

// Decoding can take a hundred times a frame's size, so each API has a cap of its own.
const (
	smallFrame = 64 << 10
	largeFrame = 2 << 20
	anyFrame   = 1<<31 - 1
)

// api is one kind of request that the broker serves.
type api struct {
	key            kmsg.Key
	oldest, newest int16
	maxBytes       int
	access         access
	serve          func(*conn) error
}

func apis() []api {
	return []api{
		{kmsg.Produce, 3, 13, anyFrame, checks(topicWrite, txnWrite), streamed((*conn).produce)},
		{kmsg.Fetch, 4, 18, largeFrame, checks(topicRead, clusterAction), streamed((*conn).fetch)},
		{kmsg.ListOffsets, 1, 11, largeFrame, checks(topicDescribe), answered((*conn).listOffsets)},
		{kmsg.Metadata, 0, 13, largeFrame, checks(topicDescribe, topicCreate, clusterCreate, clusterDescribe), answered((*conn).metadata)},
		{kmsg.OffsetCommit, 2, 10, largeFrame, checks(groupRead, topicRead), streamed((*conn).coordinate)},
		{kmsg.OffsetFetch, 1, 10, largeFrame, checks(groupDescribe, topicDescribe), streamed((*conn).coordinate)},
		{kmsg.FindCoordinator, 0, 6, largeFrame, checks(groupDescribe, txnDescribe, clusterAction), answered((*conn).findCoordinator)},
		{kmsg.JoinGroup, 0, 9, largeFrame, checks(groupRead), streamed((*conn).coordinate)},
		{kmsg.Heartbeat, 0, 4, smallFrame, checks(groupRead), streamed((*conn).coordinate)},
		{kmsg.LeaveGroup, 0, 5, largeFrame, checks(groupRead), streamed((*conn).coordinate)},
		{kmsg.SyncGroup, 0, 5, largeFrame, checks(groupRead), streamed((*conn).coordinate)},
		{kmsg.DescribeGroups, 0, 6, largeFrame, checks(groupDescribe), streamed((*conn).coordinate)},
		{kmsg.ListGroups, 0, 5, smallFrame, checks(groupDescribe, clusterDescribe), streamed((*conn).coordinate)},
		{kmsg.SASLHandshake, 0, 1, smallFrame, anyone, streamed((*conn).saslHandshake)},
		{kmsg.ApiVersions, 0, 5, smallFrame, anyone, answered((*conn).apiVersions)},
		{kmsg.CreateTopics, 2, 7, largeFrame, checks(topicCreate, clusterCreate, topicDescribeConfigs), answered((*conn).createTopics)},
		{kmsg.DeleteTopics, 1, 6, largeFrame, checks(topicDelete, topicDescribe, clusterDelete), answered((*conn).deleteTopics)},
		{kmsg.DeleteRecords, 0, 2, largeFrame, checks(topicDelete), answered((*conn).deleteRecords)},
		{kmsg.InitProducerID, 0, 5, smallFrame, checks(txnWrite, topicWrite, clusterIdempotentWrite), streamed((*conn).initProducerID)},
		{kmsg.OffsetForLeaderEpoch, 2, 4, largeFrame, checks(topicDescribe, clusterAction), answered((*conn).offsetForLeaderEpoch)},
		{kmsg.AddPartitionsToTxn, 0, 3, largeFrame, checks(txnWrite, topicWrite), streamed((*conn).transact)}, // later versions are for brokers
		{kmsg.AddOffsetsToTxn, 0, 4, largeFrame, checks(txnWrite, groupRead), streamed((*conn).transact)},
		{kmsg.EndTxn, 0, 5, smallFrame, checks(txnWrite), streamed((*conn).transact)},
		{kmsg.WriteTxnMarkers, 1, 2, largeFrame, checks(clusterAction, clusterAlter), answered((*conn).writeTxnMarkers)},
		{kmsg.TxnOffsetCommit, 0, 6, largeFrame, checks(txnWrite, groupRead, topicRead), streamed((*conn).txnOffsetCommit)},
		{kmsg.DescribeACLs, 1, 3, smallFrame, checks(clusterDescribe), answered((*conn).describeACLs)},
		{kmsg.CreateACLs, 1, 3, largeFrame, checks(clusterAlter), answered((*conn).createACLs)},
		{kmsg.DeleteACLs, 1, 3, largeFrame, checks(clusterAlter), answered((*conn).deleteACLs)},
		{kmsg.DescribeConfigs, 1, 4, largeFrame, checks(topicDescribeConfigs, groupDescribeConfigs, clusterDescribeConfigs), answered((*conn).describeConfigs)},
		{kmsg.AlterConfigs, 0, 2, largeFrame, checks(topicAlterConfigs, groupAlterConfigs, clusterAlterConfigs), answered((*conn).alterConfigs)},
		{kmsg.DescribeLogDirs, 1, 5, largeFrame, checks(clusterDescribe), answered((*conn).describeLogDirs)},
		{kmsg.SASLAuthenticate, 0, newestAuthenticate, smallFrame, anyone, answered((*conn).saslAuthenticate)},
		{kmsg.CreatePartitions, 0, 3, largeFrame, checks(topicAlter), answered((*conn).createPartitions)},
		{kmsg.DeleteGroups, 0, 3, largeFrame, checks(groupDelete), streamed((*conn).coordinate)},
		{kmsg.ElectLeaders, 0, 2, largeFrame, checks(clusterAlter), answered((*conn).electLeaders)},
		{kmsg.IncrementalAlterConfigs, 0, 1, largeFrame, checks(topicAlterConfigs, groupAlterConfigs, clusterAlterConfigs), answered((*conn).incrementalAlterConfigs)},
		{kmsg.AlterPartitionAssignments, 0, 1, largeFrame, checks(clusterAlter), answered((*conn).alterPartitionReassignments)},
		{kmsg.ListPartitionReassignments, 0, 0, largeFrame, checks(clusterDescribe), answered((*conn).listPartitionReassignments)},
		{kmsg.OffsetDelete, 0, 0, largeFrame, checks(groupDelete, topicRead), streamed((*conn).coordinate)},
		{kmsg.DescribeClientQuotas, 0, 1, smallFrame, checks(clusterDescribeConfigs), answered((*conn).describeQuotas)},
		{kmsg.AlterClientQuotas, 0, 1, largeFrame, checks(clusterAlterConfigs), answered((*conn).alterQuotas)},
		{kmsg.DescribeUserSCRAMCredentials, 0, 0, largeFrame, checks(clusterDescribe), answered((*conn).describeUsers)},
		{kmsg.AlterUserSCRAMCredentials, 0, 0, largeFrame, checks(clusterAlter), answered((*conn).alterUsers)},
		{kmsg.DescribeQuorum, 0, 2, smallFrame, checks(clusterDescribe), answered((*conn).describeQuorum)},
		{kmsg.DescribeCluster, 0, 2, smallFrame, checks(clusterDescribe), answered((*conn).describeCluster)},
		{kmsg.DescribeProducers, 0, 0, largeFrame, checks(topicRead), answered((*conn).describeProducers)},
		{kmsg.DescribeTransactions, 0, 0, largeFrame, checks(txnDescribe, topicDescribe), streamed((*conn).transact)},
		{kmsg.ListTransactions, 0, 2, largeFrame, checks(txnDescribe), streamed((*conn).transact)},
		{kmsg.ConsumerGroupHeartbeat, 0, 1, largeFrame, checks(groupRead, topicDescribe), streamed((*conn).coordinate)},
		{kmsg.ConsumerGroupDescribe, 0, 1, largeFrame, checks(groupDescribe, topicDescribe), streamed((*conn).coordinate)},
		{kmsg.ListConfigResources, 0, 1, smallFrame, checks(clusterDescribeConfigs), answered((*conn).listConfigResources)},
		{kmsg.DescribeTopicPartitions, 0, 0, largeFrame, checks(topicDescribe), answered((*conn).describeTopicPartitions)},
		{admin.Key, 0, 0, largeFrame, checks(clusterDescribe, clusterAlter, clusterAction), (*conn).administer},
	}
}

// private APIs are not advertised.
func (a api) private() bool { return a.key == admin.Key }

func (a api) name() string {
	switch a.key {
	case admin.Key:
		return "MillraceAdmin"
	case kmsg.AlterPartitionAssignments:
		return "AlterPartitionReassignments" // as Kafka has it
	default:
		return a.key.Name()
	}
}

// streamed adapts a handler that writes its own reply.
func streamed[Request kmsg.Request](handle func(*conn, Request) error) func(*conn) error {
	return func(c *conn) error {
		request, err := c.request.Decode()
		if err != nil {
			return err
		}
		return handle(c, request.(Request))
	}
}

// answered adapts a handler that fills in a reply, which starts with its defaults and the right version.
func answered[Request kmsg.Request, Response kmsg.Response](handle func(*conn, Request, Response)) func(*conn) error {
	return streamed(func(c *conn, request Request) error {
		response := request.ResponseKind().(Response)
		handle(c, request, response)
		return c.write(c.request.CorrelationID, response)
	})
}

// route decides from its header alone whether a request will be read.
func (c *conn) route(h protocol.Header) (func(*conn) error, error) {
	for i := range c.apis {
		a := &c.apis[i]
		switch {
		case a.key != h.Key:
		case h.Size > a.maxBytes:
			return nil, fmt.Errorf("%w: a %s request of %d bytes; the limit is %d", protocol.ErrMalformed, a.name(), h.Size, a.maxBytes)
		case h.Version >= a.oldest && h.Version <= a.newest:
			return a.serve, c.awaitACLs(a.access)
		case a.key == kmsg.ApiVersions:
			return func(c *conn) error { return c.refuseAPIVersions(*a) }, nil
		default:
			return nil, fmt.Errorf("%w: %s v%d; versions %d to %d are served, so set the client to Kafka 2.1 or later",
				protocol.ErrMalformed, a.name(), h.Version, a.oldest, a.newest)
		}
	}
	return nil, fmt.Errorf("%w: API %d (%s) is not served", protocol.ErrMalformed, h.Key, h.Key.Name())
}

// defaultTimeout stands in where a request gives none.
const defaultTimeout = 30 * time.Second

func timeout(millis int32) time.Duration {
	if millis <= 0 {
		return defaultTimeout
	}
	return time.Duration(millis) * time.Millisecond
}

func (b *Broker) within(millis int32) (context.Context, context.CancelFunc) {
	return context.WithTimeout(b.ctx, timeout(millis))
}

// once passes visit the first of each set of items that share a key, and whether there were more.
func once[Item any, Key comparable](items []Item, key func(Item) Key, visit func(item Item, repeated bool)) {
	counts := make(map[Key]int, len(items))
	for _, item := range items {
		counts[key(item)]++
	}
	for _, item := range items {
		if n := counts[key(item)]; n > 0 {
			delete(counts, key(item))
			visit(item, n > 1)
		}
	}
}
