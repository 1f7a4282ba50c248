package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/admin"
	"millrace/protocol"
)

// api is one kind of request that the broker serves.
type api struct {
	key            kmsg.Key
	oldest, newest int16
	access         access
	serve          func(*conn) error
}

func apis() []api {
	return []api{
		{kmsg.Produce, 3, 13, checks(topicWrite, txnWrite), streamed((*conn).produce)},
		{kmsg.Fetch, 4, 18, checks(topicRead, clusterAction), streamed((*conn).fetch)},
		{kmsg.ListOffsets, 1, 11, checks(topicDescribe), answered((*conn).listOffsets)},
		{kmsg.Metadata, 0, 13, checks(topicDescribe, topicCreate, clusterCreate, clusterDescribe), streamed((*conn).metadata)},
		{kmsg.OffsetCommit, 2, 10, checks(groupRead, topicRead), streamed((*conn).coordinate)},
		{kmsg.OffsetFetch, 1, 10, checks(groupDescribe, topicDescribe), streamed((*conn).coordinate)},
		{kmsg.FindCoordinator, 0, 6, checks(groupDescribe, txnDescribe, clusterAction), answered((*conn).findCoordinator)},
		{kmsg.JoinGroup, 0, 9, checks(groupRead), streamed((*conn).coordinate)},
		{kmsg.Heartbeat, 0, 4, checks(groupRead), streamed((*conn).coordinate)},
		{kmsg.LeaveGroup, 0, 5, checks(groupRead), streamed((*conn).coordinate)},
		{kmsg.SyncGroup, 0, 5, checks(groupRead), streamed((*conn).coordinate)},
		{kmsg.DescribeGroups, 0, 6, checks(groupDescribe), streamed((*conn).coordinate)},
		{kmsg.ListGroups, 0, 5, checks(groupDescribe, clusterDescribe), streamed((*conn).coordinate)},
		{kmsg.SASLHandshake, 0, 1, anyone, streamed((*conn).saslHandshake)},
		{kmsg.ApiVersions, 0, 5, anyone, answered((*conn).apiVersions)},
		{kmsg.CreateTopics, 2, 7, checks(topicCreate, clusterCreate, topicDescribeConfigs), answered((*conn).createTopics)},
		{kmsg.DeleteTopics, 1, 6, checks(topicDelete, topicDescribe, clusterDelete), answered((*conn).deleteTopics)},
		{kmsg.DeleteRecords, 0, 2, checks(topicDelete), answered((*conn).deleteRecords)},
		{kmsg.InitProducerID, 0, 5, checks(txnWrite, topicWrite, clusterIdempotentWrite), streamed((*conn).initProducerID)},
		{kmsg.OffsetForLeaderEpoch, 2, 4, checks(topicDescribe, clusterAction), answered((*conn).offsetForLeaderEpoch)},
		{kmsg.AddPartitionsToTxn, 0, 3, checks(txnWrite, topicWrite), streamed((*conn).transact)}, // later versions are for brokers
		{kmsg.AddOffsetsToTxn, 0, 4, checks(txnWrite, groupRead), streamed((*conn).transact)},
		{kmsg.EndTxn, 0, 5, checks(txnWrite), streamed((*conn).transact)},
		{kmsg.WriteTxnMarkers, 1, 2, checks(clusterAction, clusterAlter), answered((*conn).writeTxnMarkers)},
		{kmsg.TxnOffsetCommit, 0, 6, checks(txnWrite, groupRead, topicRead), streamed((*conn).txnOffsetCommit)},
		{kmsg.DescribeACLs, 1, 3, checks(clusterDescribe), answered((*conn).describeACLs)},
		{kmsg.CreateACLs, 1, 3, checks(clusterAlter), answered((*conn).createACLs)},
		{kmsg.DeleteACLs, 1, 3, checks(clusterAlter), answered((*conn).deleteACLs)},
		{kmsg.DescribeConfigs, 1, 4, checks(topicDescribeConfigs, groupDescribeConfigs, clusterDescribeConfigs), answered((*conn).describeConfigs)},
		{kmsg.AlterConfigs, 0, 2, checks(topicAlterConfigs, groupAlterConfigs, clusterAlterConfigs), answered((*conn).alterConfigs)},
		{kmsg.DescribeLogDirs, 1, 5, checks(clusterDescribe), answered((*conn).describeLogDirs)},
		{kmsg.SASLAuthenticate, 0, newestAuthenticate, anyone, answered((*conn).saslAuthenticate)},
		{kmsg.CreatePartitions, 0, 3, checks(topicAlter), answered((*conn).createPartitions)},
		{kmsg.DeleteGroups, 0, 3, checks(groupDelete), streamed((*conn).coordinate)},
		{kmsg.ElectLeaders, 0, 2, checks(clusterAlter), answered((*conn).electLeaders)},
		{kmsg.IncrementalAlterConfigs, 0, 1, checks(topicAlterConfigs, groupAlterConfigs, clusterAlterConfigs), answered((*conn).incrementalAlterConfigs)},
		{kmsg.AlterPartitionAssignments, 0, 1, checks(clusterAlter), answered((*conn).alterPartitionReassignments)},
		{kmsg.ListPartitionReassignments, 0, 0, checks(clusterDescribe), answered((*conn).listPartitionReassignments)},
		{kmsg.OffsetDelete, 0, 0, checks(groupDelete, topicRead), streamed((*conn).coordinate)},
		{kmsg.DescribeClientQuotas, 0, 1, checks(clusterDescribeConfigs), answered((*conn).describeQuotas)},
		{kmsg.AlterClientQuotas, 0, 1, checks(clusterAlterConfigs), answered((*conn).alterQuotas)},
		{kmsg.DescribeUserSCRAMCredentials, 0, 0, checks(clusterDescribe), answered((*conn).describeUsers)},
		{kmsg.AlterUserSCRAMCredentials, 0, 0, checks(clusterAlter), answered((*conn).alterUsers)},
		{kmsg.DescribeQuorum, 0, 2, checks(clusterDescribe), answered((*conn).describeQuorum)},
		{kmsg.DescribeCluster, 0, 2, checks(clusterDescribe), answered((*conn).describeCluster)},
		{kmsg.DescribeProducers, 0, 0, checks(topicRead), answered((*conn).describeProducers)},
		{kmsg.DescribeTransactions, 0, 0, checks(txnDescribe, topicDescribe), streamed((*conn).transact)},
		{kmsg.ListTransactions, 0, 2, checks(txnDescribe), streamed((*conn).transact)},
		{kmsg.ConsumerGroupHeartbeat, 0, 1, checks(groupRead, topicDescribe), streamed((*conn).coordinate)},
		{kmsg.ConsumerGroupDescribe, 0, 1, checks(groupDescribe, topicDescribe), streamed((*conn).coordinate)},
		{kmsg.ListConfigResources, 0, 1, checks(clusterDescribeConfigs), answered((*conn).listConfigResources)},
		{kmsg.DescribeTopicPartitions, 0, 0, checks(topicDescribe), answered((*conn).describeTopicPartitions)},
		{admin.Key, 0, 0, checks(clusterDescribe, clusterAlter, clusterAction), (*conn).administer},
	}
}

// private APIs are not advertised.
func (a api) private() bool { return a.key == admin.Key }

func (a api) name() string { return apiName(a.key) }

func apiName(key kmsg.Key) string {
	switch key {
	case admin.Key:
		return "MillraceAdmin"
	case kmsg.AlterPartitionAssignments:
		return "AlterPartitionReassignments" // as Kafka has it
	default:
		return key.Name()
	}
}

// streamed adapts a handler that writes its own reply.
func streamed[Request kmsg.Request](handle func(*conn, Request) error) func(*conn) error {
	return func(c *conn) error {
		contents, err := c.request.Measure(c.limits.entries)
		if err != nil {
			return err
		}
		cost := workBytes(c.request.Key, contents)
		if why := c.limits.check(contents, cost); why != nil {
			return c.refuseLarge(why)
		}
		if err := c.reserve(c.memory.work, cost, &c.leases.work); err != nil {
			return err
		}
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
