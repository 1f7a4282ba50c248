package wire

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestEveryAPITakesALargeFrame(t *testing.T) {
	c := begin(t)
	padding := make([]byte, 3*mebibyte)
	for key := range served {
		if key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate {
			continue // they close a connection that has no login to make
		}
		request := key.Request()
		if produce, ok := request.(*kmsg.ProduceRequest); ok {
			produce.Acks = 1
		}
		if acls, ok := request.(*kmsg.DescribeACLsRequest); ok { // Kafka does not parse a filter of zeros
			acls.ResourceType, acls.ResourcePatternType, acls.Operation, acls.PermissionType = 1, 1, 1, 1
		}
		c.run(key.Name(), func(_ *testing.T, c *conn) {
			c.write(framed(c.frame(request)[4:], padding))
			receive[kmsg.Response](c)
		})
	}
}

func TestLargeGroupSurvivesARestart(t *testing.T) {
	t.Parallel()
	b := startBroker(t, largeGroupSettings)
	c := dial(t, b.Addr)
	id, data := c.newGroup(), bytes.Repeat([]byte("abc"), mebibyte)
	join := joinRequest(id, "")
	join.Protocols[0].Metadata = data
	joined := call[*kmsg.JoinGroupResponse](c.speaking(kmsg.JoinGroup, 3), join)
	equal(t, "the leader sees the metadata", bytes.Equal(only(t, joined.Members).ProtocolMetadata, data), true)
	sync := &kmsg.SyncGroupRequest{
		Group: id, Generation: 1, MemberID: joined.MemberID, ProtocolType: new("wire"), Protocol: new("first"),
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: data}},
	}
	equal(t, "assigned", bytes.Equal(call[*kmsg.SyncGroupResponse](c, sync).MemberAssignment, data), true)

	must(t, b.Stop())
	must(t, b.Run())
	c, sync.GroupAssignment = dial(t, b.Addr), nil
	c.awaitCoordinator(id)
	equal(t, "assigned after the restart", bytes.Equal(call[*kmsg.SyncGroupResponse](c, sync).MemberAssignment, data), true)
}

func TestRequestsNameAHundredThousandPartitions(t *testing.T) {
	c := begin(t)
	const count = 100_000
	p, id := c.newPartition(), c.newGroup()
	fetch, list, commit, offsets := fetchRequest(position{p, 0}), listOffsetsRequest(p, latest), commitRequest(id, p, 1), fetchOffsetRequest(id, p)
	metadata := new(kmsg.MetadataRequest)
	for i := range int32(count) {
		fetched, listed, committed := fetch.Topics[0].Partitions[0], list.Topics[0].Partitions[0], commit.Topics[0].Partitions[0]
		fetched.Partition, listed.Partition, committed.Partition = i+1, i+1, i+1
		fetch.Topics[0].Partitions = append(fetch.Topics[0].Partitions, fetched)
		list.Topics[0].Partitions = append(list.Topics[0].Partitions, listed)
		commit.Topics[0].Partitions = append(commit.Topics[0].Partitions, committed)
		offsets.Groups[0].Topics[0].Partitions = append(offsets.Groups[0].Topics[0].Partitions, i+1)
		metadata.Topics = append(metadata.Topics, kmsg.MetadataRequestTopic{Topic: new(fmt.Sprint("absent-", i))})
	}
	equal(t, "fetched", len(only(t, call[*kmsg.FetchResponse](c, fetch).Topics).Partitions), count+1)
	equal(t, "listed", len(only(t, call[*kmsg.ListOffsetsResponse](c, list).Topics).Partitions), count+1)
	equal(t, "committed", len(only(t, call[*kmsg.OffsetCommitResponse](c, commit).Topics).Partitions), count+1)
	equal(t, "offsets", len(only(t, only(t, call[*kmsg.OffsetFetchResponse](c, offsets).Groups).Topics).Partitions), count+1)
	equal(t, "topics", len(call[*kmsg.MetadataResponse](c, metadata).Topics), count)
	equal(t, "the offset that was stored", c.committed(id, p), 1)
}
