package wire

import (
	"fmt"
	"math"
	"net"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Authorized operations are bit sets over kmsg.ACLOperation. With no authorizer, all that apply.
const (
	operationsNotAsked   int32 = math.MinInt32
	allTopicOperations   int32 = 0b1101_1111_1000
	allClusterOperations int32 = 0b1_1111_1010_0000
)

// metadataRequest names topics and creates none. With no names it asks for none.
func metadataRequest(names ...string) *kmsg.MetadataRequest {
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request
}

func (c *conn) metadata(request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	c.t.Helper()
	reply := call[*kmsg.MetadataResponse](c, request)
	for _, tp := range reply.Topics {
		slices.SortFunc(tp.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.Partition - b.Partition) })
	}
	return reply
}

func (c *conn) describe(name string) kmsg.MetadataResponseTopic {
	c.t.Helper()
	return only(c.t, c.metadata(metadataRequest(name)).Topics)
}

func (c *conn) nodeID() int32 {
	c.t.Helper()
	return only(c.t, c.describeCluster().Brokers).NodeID
}

func failedTopic(name *string, id [16]byte, why code) kmsg.MetadataResponseTopic {
	return kmsg.MetadataResponseTopic{ErrorCode: int16(why), Topic: name, TopicID: id, AuthorizedOperations: operationsNotAsked}
}

func TestMetadataDescribesTheClusterAndATopic(t *testing.T) {
	c := begin(t)
	tp, node, clusterID := c.newTopic(2), c.nodeID(), c.describeCluster().ClusterID
	if tp.id == [16]byte{} {
		t.Error("the topic has no id")
	}
	c.eachVersion(kmsg.Metadata, func(t *testing.T, c *conn, version int16) {
		reply := c.metadata(metadataRequest(tp.name))
		b := only(t, reply.Brokers)
		equal(t, "address", net.JoinHostPort(b.Host, fmt.Sprint(b.Port)), c.addr)

		want := kmsg.MetadataResponseTopic{Topic: &tp.name, TopicID: since(version, 10, tp.id, [16]byte{}), AuthorizedOperations: operationsNotAsked}
		for index := range int32(2) {
			want.Partitions = append(want.Partitions, kmsg.MetadataResponseTopicPartition{
				Partition: index, Leader: node, LeaderEpoch: since(version, 7, firstLeaderEpoch, -1), Replicas: []int32{node}, ISR: []int32{node},
			})
		}
		equal(t, "reply", reply, &kmsg.MetadataResponse{
			Version:              version,
			Brokers:              []kmsg.MetadataResponseBroker{{NodeID: node, Host: b.Host, Port: b.Port}},
			ClusterID:            since(version, 2, &clusterID, nil),
			ControllerID:         since(version, 1, node, -1),
			Topics:               []kmsg.MetadataResponseTopic{want},
			AuthorizedOperations: operationsNotAsked,
		})
	})
}

func TestMetadataAllTopics(t *testing.T) {
	c := begin(t)
	name := c.newTopic(1).name
	c.eachVersion(kmsg.Metadata, func(t *testing.T, c *conn, version int16) {
		all := metadataRequest()
		if version > 0 {
			equal(t, "topics for an empty list", len(c.metadata(all).Topics), 0)
			all.Topics = nil
		}
		if !slices.ContainsFunc(c.metadata(all).Topics, func(tp kmsg.MetadataResponseTopic) bool { return *tp.Topic == name }) {
			t.Errorf("%s is not among all topics", name)
		}
	})
}

func TestMetadataAutoCreation(t *testing.T) {
	begin(t).eachVersion(kmsg.Metadata, func(t *testing.T, c *conn, version int16) {
		name, modern := freshName(), c.another()
		request := metadataRequest(name)
		if version >= 4 { // older versions cannot decline
			equal(t, "declined", only(t, c.metadata(request).Topics), failedTopic(&name, [16]byte{}, unknownTopicOrPartition))
			modern.expectNotCreated(name)
			request.AllowAutoTopicCreation = true
		}
		equal(t, "code", code(only(t, c.metadata(request).Topics).ErrorCode), autoCreationCode)
		modern.fill(modern.readyTopic(name, defaultPartitions).partition(defaultPartitions-1), batchOf(1))
		equal(t, "partitions", len(modern.describe(name).Partitions), defaultPartitions)
	})
}

func TestMetadataAutoCreationRace(t *testing.T) {
	c := begin(t)
	name := freshName()
	request := metadataRequest(name)
	request.AllowAutoTopicCreation = true
	racers := []*conn{c.another(), c.another(), c.another(), c.another()}
	for _, r := range racers {
		r.send(request)
	}
	for _, r := range racers {
		got := code(only(t, receive[*kmsg.MetadataResponse](r).Topics).ErrorCode)
		if got != none && got != autoCreationCode {
			t.Errorf("got %v", got)
		}
	}
	c.fill(c.readyTopic(name, defaultPartitions).partition(0), batchOf(1))
}

func TestMetadataIllegalNames(t *testing.T) {
	c := begin(t)
	for _, name := range illegalNames {
		for _, create := range []bool{false, true} {
			request := metadataRequest(name)
			request.AllowAutoTopicCreation = create
			equal(t, fmt.Sprintf("%q, creating: %v", name, create), only(t, c.metadata(request).Topics), failedTopic(&name, [16]byte{}, invalidTopic))
		}
	}
}

func TestMetadataByID(t *testing.T) {
	c := begin(t)
	tp, other := c.newTopic(1), c.newTopic(1)
	c.eachVersionFrom(kmsg.Metadata, 12, func(t *testing.T, c *conn, _ int16) {
		ask := func(topics ...kmsg.MetadataRequestTopic) kmsg.MetadataResponseTopic {
			return only(t, c.metadata(&kmsg.MetadataRequest{Topics: topics, AllowAutoTopicCreation: true}).Topics)
		}
		byID, want := kmsg.MetadataRequestTopic{TopicID: tp.id}, c.describe(tp.name)
		equal(t, "known id", ask(byID), want)
		equal(t, "id twice", ask(byID, byID), want)
		equal(t, "an id overrides its name", ask(kmsg.MetadataRequestTopic{TopicID: tp.id, Topic: &other.name}), want)
		equal(t, "an id hides other names", ask(kmsg.MetadataRequestTopic{Topic: &other.name}, byID), want)
		equal(t, "unknown id", ask(kmsg.MetadataRequestTopic{TopicID: missingTopic.id}), failedTopic(nil, missingTopic.id, unknownTopicID))
	})
}

// Versions 10 and 11 have the field for an id, but may not use it.
func TestMetadataByIDTooEarly(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(1)
	for _, version := range []int16{10, 11} {
		reply := c.speaking(kmsg.Metadata, version).metadata(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: tp.id}}})
		equal(t, "topic", only(t, reply.Topics), failedTopic(new(""), tp.id, invalidRequest))
	}
}

func TestMetadataAnswersEachNameOnce(t *testing.T) {
	c := begin(t)
	name := c.newTopic(1).name
	got := map[string][]code{}
	for _, tp := range c.metadata(metadataRequest(name, missingTopic.name, name, missingTopic.name)).Topics {
		got[*tp.Topic] = append(got[*tp.Topic], code(tp.ErrorCode))
	}
	equal(t, "codes", got, map[string][]code{name: {none}, missingTopic.name: {unknownTopicOrPartition}})
}

func TestMetadataAuthorizedOperations(t *testing.T) {
	c := begin(t)
	request := metadataRequest(c.newTopic(1).name)
	request.IncludeClusterAuthorizedOperations, request.IncludeTopicAuthorizedOperations = true, true
	c.eachVersionFrom(kmsg.Metadata, 8, func(t *testing.T, c *conn, version int16) {
		reply := c.metadata(request)
		equal(t, "on the cluster", reply.AuthorizedOperations, since(version, 11, operationsNotAsked, allClusterOperations))
		equal(t, "on the topic", only(t, reply.Topics).AuthorizedOperations, allTopicOperations)
	})
}
