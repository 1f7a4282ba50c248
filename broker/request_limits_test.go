package broker

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/admin"
	"millrace/broker/api/topics"
	"millrace/broker/config"
	"millrace/broker/errcode"
	"millrace/broker/server"
)

func exchange[Response kmsg.Response](t *testing.T, socket net.Conn, request kmsg.Request) Response {
	t.Helper()
	_, err := socket.Write(wireForm(request))
	must(t, err)
	return replyTo(t, socket, request).(Response)
}

func replyTo(t *testing.T, socket net.Conn, request kmsg.Request) kmsg.Response {
	t.Helper()
	var head struct{ Size, CorrelationID int32 }
	must(t, binary.Read(socket, binary.BigEndian, &head))
	body := make([]byte, head.Size-4)
	_, err := io.ReadFull(socket, body)
	must(t, err)
	response := request.ResponseKind()
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:]
	}
	must(t, response.ReadFrom(body))
	return response
}

// fillArrays gives every array of a request two entries, and the request two tagged fields.
func fillArrays(v reflect.Value) {
	for _, field := range v.Fields() {
		if tags, ok := field.Addr().Interface().(*kmsg.Tags); ok {
			tags.Set(98, nil)
			tags.Set(99, nil)
		}
		if field.Kind() != reflect.Slice || field.Type().Elem().Kind() == reflect.Uint8 {
			continue
		}
		field.Set(reflect.MakeSlice(field.Type(), 2, 2))
		for i := 0; i < 2 && field.Index(i).Kind() == reflect.Struct; i++ {
			fillArrays(field.Index(i))
		}
	}
}

// errorCodes are all that a reply has, but for zeros.
func errorCodes(v reflect.Value) (codes []int16) {
	for declared, field := range v.Fields() {
		if declared.Name == "ErrorCode" && field.Int() != 0 {
			codes = append(codes, int16(field.Int()))
		}
		for i := 0; field.Kind() == reflect.Slice && field.Type().Elem().Kind() == reflect.Struct && i < field.Len(); i++ {
			codes = append(codes, errorCodes(field.Index(i))...)
		}
	}
	return codes
}

func TestEveryAPIRefusesTooManyEntriesWithACode(t *testing.T) {
	t.Parallel()
	l := runLimited(t, t.TempDir(), func(c *config.Broker) { c.Limits.RequestEntries = 1 })
	socket := l.open(l.Addr(), nil)
	for _, a := range slices.DeleteFunc(apis(), isPrivate) {
		for version := a.Oldest; version <= a.Newest; version++ {
			request := a.Key.Request()
			request.SetVersion(version)
			if produce, ok := request.(*kmsg.ProduceRequest); ok {
				produce.Acks = 1
			}
			bare := len(wireForm(request))
			fillArrays(reflect.ValueOf(request).Elem())
			if len(wireForm(request)) == bare {
				continue // this version has neither arrays nor tags
			}
			codes := errorCodes(reflect.ValueOf(exchange[kmsg.Response](t, socket, request)).Elem())
			if !slices.Equal(slices.Compact(codes), []int16{kerr.InvalidRequest.Code}) {
				t.Errorf("%s v%d is answered with the codes %v", a.Name, version, codes)
			}
		}
	}
	l.warns("request.max.entries is 1")

	reply, err := admin.Call(l.ctx, socket, admin.Request{Offsets: []string{"a", "b"}})
	if err != nil || reply.Code != kerr.InvalidRequest.Code || !strings.Contains(reply.Error, "request.max.entries is 1") {
		t.Errorf("the private API gives %+v and %v", reply, err)
	}
	unacknowledged := &kmsg.ProduceRequest{Version: 9, Topics: make([]kmsg.ProduceRequestTopic, 2)}
	if answers(l.open(l.Addr(), wireForm(unacknowledged))) {
		t.Error("a Produce with acks=0 is answered")
	}
}

func TestRefusalNamesEachPartitionAndKeepsItsPlace(t *testing.T) {
	t.Parallel()
	l := runLimited(t, t.TempDir(), func(c *config.Broker) { c.Limits.RequestEntries = 2 })
	produce := func(partitions ...int32) *kmsg.ProduceRequest {
		topic := kmsg.ProduceRequestTopic{Topic: "t"}
		for _, p := range partitions {
			topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p})
		}
		return &kmsg.ProduceRequest{Version: 9, Acks: acksAll, Topics: []kmsg.ProduceRequestTopic{topic}}
	}
	socket := l.open(l.Addr(), slices.Concat(wireForm(produce(1)), wireForm(produce(2, 3)), wireForm(produce(4))))
	var got []string
	for range 3 {
		topic := replyTo(t, socket, produce()).(*kmsg.ProduceResponse).Topics[0]
		for _, p := range topic.Partitions {
			got = append(got, fmt.Sprintf("%s-%d %d", topic.Topic, p.Partition, p.ErrorCode))
		}
	}
	if want := []string{"t-1 3", "t-2 42", "t-3 42", "t-4 3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRequestThatWouldNotFitTheMemoryIsRefused(t *testing.T) {
	t.Parallel()
	l := runLimited(t, t.TempDir(), func(c *config.Broker) { c.Limits.RequestMemoryBytes = 1 << 20 })
	socket := l.open(l.Addr(), nil)
	request := &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: make([]string, server.MinWorkLimit/server.EntryBytes+1)}
	if code := exchange[*kmsg.FindCoordinatorResponse](t, socket, request).Coordinators[0].ErrorCode; code != kerr.InvalidRequest.Code {
		t.Errorf("the code is %d", code)
	}
	l.warns("queued.max.request.bytes allows one request 67108864")
	l.until("every lease to end", func() bool { return l.server.Memory.Used() == 0 })
}

func TestRequestThatRepeatsItselfIsRefused(t *testing.T) {
	t.Parallel()
	l := runLimited(t, t.TempDir(), func(*config.Broker) {})
	socket := l.open(l.Addr(), nil)
	for _, request := range []kmsg.Request{
		&kmsg.DescribeGroupsRequest{Groups: make([]string, 102)},
		&kmsg.OffsetFetchRequest{Version: 7, Topics: []kmsg.OffsetFetchRequestTopic{{Partitions: make([]int32, 10_002)}}},
	} {
		if codes := errorCodes(reflect.ValueOf(exchange[kmsg.Response](t, socket, request)).Elem()); codes[0] != kerr.InvalidRequest.Code {
			t.Errorf("%T is answered with the code %d", request, codes[0])
		}
	}
	l.warns("repeats 101 groups")
}

func TestPrivateAPITakesEveryPartitionOfALargeCluster(t *testing.T) {
	t.Parallel()
	l := runLimited(t, t.TempDir(), func(*config.Broker) {})
	var groups []string
	for i := range 20_000 {
		groups = append(groups, fmt.Sprintf("%0150d", i))
	}
	if reply, err := admin.Call(l.ctx, l.open(l.Addr(), nil), admin.Request{Offsets: groups}); err != nil || reply.Error != "" {
		t.Errorf("got %q and %v", reply.Error, err)
	}
}

func TestTopicIsNotCreatedWithAValueThatNoReplyCouldHold(t *testing.T) {
	t.Parallel()
	l := runLimited(t, t.TempDir(), func(*config.Broker) {})
	settings := map[string]*string{"leader.replication.throttled.replicas": new(strings.Repeat("0:1,", 10_000) + "0:1")}
	if _, err := l.admin.CreateTopic(l.ctx, 1, 1, settings, "t"); errcode.Of(err) != kerr.InvalidConfig.Code {
		t.Errorf("got %v", err)
	}
}

func TestMoreTopicsThanTheClusterCouldHoldAreRefusedAtOnce(t *testing.T) {
	t.Parallel()
	l := runLimited(t, t.TempDir(), func(c *config.Broker) { c.MaxPartitions = 5 })
	request := &kmsg.CreateTopicsRequest{Version: 7, ValidateOnly: true, Topics: make([]kmsg.CreateTopicsRequestTopic, topics.MinTopicsPerRequest+1)}
	if code := exchange[*kmsg.CreateTopicsResponse](t, l.open(l.Addr(), nil), request).Topics[0].ErrorCode; code != kerr.PolicyViolation.Code {
		t.Errorf("the code is %d", code)
	}
	l.warns("max.partitions is 5")
}

func joinWith(id string, metadataBytes int) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: 3, Group: id, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "test",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "first", Metadata: make([]byte, metadataBytes)}},
	}
}

// awaitGroups returns a connection on which the group coordinator answers.
func (l *limited) awaitGroups() net.Conn {
	socket := l.open(l.Addr(), nil)
	l.until("a coordinator", func() bool {
		exchange[kmsg.Response](l.t, socket, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
		return exchange[*kmsg.OffsetFetchResponse](l.t, socket, &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).ErrorCode == 0
	})
	return socket
}

func TestGroupPastItsLimitFailsAlone(t *testing.T) {
	t.Parallel()
	l := runLimited(t, t.TempDir(), func(c *config.Broker) { c.Groups.MaxBytes = 1000 })
	l.create("t", 1)
	socket := l.awaitGroups()
	bystander := exchange[*kmsg.JoinGroupResponse](t, socket, joinWith("bystander", 1)) // it is lost if the coordinator loads again

	joined := exchange[*kmsg.JoinGroupResponse](t, socket, joinWith("g", 600))
	sync := &kmsg.SyncGroupRequest{Group: "g", Generation: joined.Generation, MemberID: joined.MemberID}
	sync.GroupAssignment = []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: make([]byte, 600)}}
	commit := &kmsg.OffsetCommitRequest{Version: 9, Group: "h", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Metadata: new(strings.Repeat("x", 1000))}}},
	}}
	subscribe := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: "i", SubscribedTopicNames: padded(10, 100), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	for request, want := range map[kmsg.Request]*kerr.Error{
		joinWith("g", 600): kerr.MessageTooLarge, sync: kerr.MessageTooLarge, subscribe: kerr.MessageTooLarge,
		commit: kerr.InvalidCommitOffsetSize,
	} {
		if codes := errorCodes(reflect.ValueOf(exchange[kmsg.Response](t, socket, request)).Elem()); !slices.Equal(codes, []int16{want.Code}) {
			t.Errorf("%T is answered with the codes %v, want %v", request, codes, want)
		}
	}
	l.warns("subscriptions or assignments; group.max.bytes is 1000")
	l.warns("commit of offsets; group.max.bytes is 1000")
	beat := &kmsg.HeartbeatRequest{Group: "bystander", Generation: bystander.Generation, MemberID: bystander.MemberID}
	if code := exchange[*kmsg.HeartbeatResponse](t, socket, beat).ErrorCode; code != 0 {
		t.Errorf("another group's heartbeat gets the code %d", code)
	}
}

func TestWaitingJoinKeepsNoFrame(t *testing.T) {
	l := runLimited(t, t.TempDir(), func(*config.Broker) {})
	socket := l.awaitGroups()
	exchange[kmsg.Response](t, socket, joinWith("g", 1)) // the next member waits for this one to join again
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const padding = 32 << 20
	before, frame := heap(), append(wireForm(joinWith("g", 1)), make([]byte, padding)...)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	l.open(l.Addr(), frame)
	l.until("the member to wait", func() bool {
		described := exchange[*kmsg.DescribeGroupsResponse](t, socket, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}})
		return len(described.Groups[0].Members) == 2 && l.server.Memory.Used() == 0
	})
	if grown := heap() - before; grown > padding/2 {
		t.Errorf("%d bytes are still in use", grown)
	}
}
