package group

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/base"
	"millrace/broker/group/record"
)

// transcriptFile holds what Apache Kafka 4.4.0 answered and wrote. TestRecordKafka makes it.
const transcriptFile = "testdata/kafka-4.4.0.json.gz"

type transcript struct {
	Topics    topicList
	Histories []history
}

// history is the life of one group.
type history struct {
	Group string
	Steps []step
	Log   []entry // nil if the history ends early, where Kafka made a choice that we do not follow
}

type step struct {
	Key, Version int16
	Request      []byte
	NewID        []byte                   // the random part of the member id that Kafka made up
	Replies      map[machine.Token][]byte // the request of the first step has token 1
	Marker       *entry                   // in place of a request
}

func smallGroups(c *base.Config) { c.MaxSize, c.ConsumerMaxSize = 4, 4 }

// play returns the replies that a step brings about.
func (h *harness) play(s step) map[machine.Token]kmsg.Response {
	h.replies = map[machine.Token]kmsg.Response{}
	if s.Marker != nil {
		h.marker(s.Marker.ProducerID, s.Marker.Commit)
	} else {
		h.env.Random = bytes.NewReader(s.NewID)
		h.sendFrame(s.Key, s.Version, bytes.Clone(s.Request))
	}
	return h.replies
}

func unordered[T any](key func(T) string) cmp.Option {
	return cmpopts.SortSlices(func(a, b T) bool { return key(a) < key(b) })
}

// hashOrder ignores the order of the lists that Kafka takes from hash tables.
var hashOrder = cmp.Options{
	cmpopts.EquateEmpty(), cmpopts.IgnoreTypes(kmsg.Tags{}),
	unordered(func(s string) string { return s }),
	unordered(func(p int32) string { return fmt.Sprint(p) }),
	unordered(func(m kmsg.JoinGroupResponseMember) string { return m.MemberID }),
	unordered(func(m kmsg.GroupMetadataValueMember) string { return m.MemberID }),
	unordered(func(m kmsg.DescribeGroupsResponseGroupMember) string { return m.MemberID }),
	unordered(func(m kmsg.ConsumerGroupDescribeResponseGroupMember) string { return m.MemberID }),
	unordered(func(g kmsg.DeleteGroupsResponseGroup) string { return g.Group }),
	unordered(func(t kmsg.AssignmentTopicPartition) string { return t.Topic }),
	unordered(func(t kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) string { return string(t.TopicID[:]) }),
	unordered(func(t kmsg.OffsetFetchResponseTopic) string { return t.Topic }),
	unordered(func(t kmsg.OffsetFetchResponseGroupTopic) string { return t.Topic + string(t.TopicID[:]) }),
	unordered(func(p kmsg.OffsetFetchResponseTopicPartition) string { return fmt.Sprint(p.Partition) }),
	unordered(func(p kmsg.OffsetFetchResponseGroupTopicPartition) string { return fmt.Sprint(p.Partition) }),
	cmp.Comparer(func(a, b [16]byte) bool { return a == b }),
	cmp.FilterValues(func(a, b []byte) bool { return len(a) > 0 && len(b) > 0 }, cmp.Comparer(func(a, b []byte) bool {
		var x, y kmsg.ConsumerMemberAssignment
		return bytes.Equal(a, b) || len(a) == len(b) && x.ReadFrom(a) == nil && y.ReadFrom(b) == nil && len(x.Topics) == 2 &&
			x.Version == y.Version && cmp.Equal([]kmsg.ConsumerMemberAssignmentTopic{x.Topics[1], x.Topics[0]}, y.Topics)
	})),
}

// lastValues is what full compaction leaves of a log, without times or the choice of leader.
func lastValues(tb testing.TB, log []entry) map[record.Key]record.Value {
	values := map[record.Key]record.Value{}
	for _, e := range log {
		if e.Key == nil {
			continue
		}
		key, value, err := record.Decode(e.Key, e.Value)
		if err != nil {
			tb.Fatal(err)
		}
		switch v := value.(type) {
		case *kmsg.OffsetCommitValue:
			v.CommitTimestamp, v.ExpireTimestamp = 0, max(0, v.ExpireTimestamp-v.CommitTimestamp)
			if v.Version == record.ExpiringVersion {
				v.TopicID = [16]byte{} // Kafka stores none
			}
		case *kmsg.GroupMetadataValue:
			v.CurrentStateTimestamp, v.Leader = 0, nil
		case *record.Regex:
			v.Timestamp, v.Version = 0, 0
		case *record.Epoch:
			if key.Kind == record.KindTargetEpoch {
				v.Stamp = min(v.Stamp, 1)
			}
		}
		values[key] = value
	}
	maps.DeleteFunc(values, func(_ record.Key, v record.Value) bool { return v == nil })
	return values
}

func readTranscript(t *testing.T) (recorded transcript) {
	data, err := os.ReadFile(transcriptFile)
	if err != nil {
		t.Fatal(err)
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	if err := json.NewDecoder(unzipped).Decode(&recorded); err != nil {
		t.Fatal(err)
	}
	return recorded
}

func TestRepliesAndRecordsAreKafkas(t *testing.T) {
	t.Parallel()
	recorded := readTranscript(t)
	for _, story := range recorded.Histories {
		h := newHarness(t, smallGroups)
		h.setTopics(recorded.Topics)
		for i, s := range story.Steps {
			got := h.play(s)
			for token, data := range s.Replies {
				if got[token] == nil {
					t.Fatalf("group %s, step %d: request %d is still waiting", story.Group, i, token)
				}
				if bytes.Equal(data, got[token].AppendTo(nil)) {
					continue
				}
				want := h.decodeResponse(got[token].Key(), got[token].GetVersion(), data)
				if beat, ok := want.(*heartbeatResponse); ok && beat.ErrorCode == kerr.UnknownServerError.Code {
					beat.ErrorCode = kerr.CoordinatorLoadInProgress.Code // an upgrade that came too early
				}
				if diff := cmp.Diff(want, got[token], hashOrder); diff != "" {
					t.Fatalf("group %s, step %d (-Kafka +ours)\n%s", story.Group, i, diff)
				}
			}
		}
		if story.Log == nil {
			continue
		}
		if diff := cmp.Diff(lastValues(t, story.Log), lastValues(t, h.log), hashOrder); diff != "" {
			t.Errorf("the records of group %s (-Kafka +ours)\n%s", story.Group, diff)
		}
		if diff := cmp.Diff(view(h.load(story.Log), story.Group), view(h.load(h.log), story.Group), hashOrder); diff != "" {
			t.Errorf("group %s as loaded from each log (-Kafka +ours)\n%s", story.Group, diff)
		}
	}
}

func TestKafkasRecordsEncodeToTheSameBytes(t *testing.T) {
	exact := map[record.Kind]int{}
	for _, story := range readTranscript(t).Histories {
		for _, e := range slices.DeleteFunc(story.Log, func(e entry) bool { return e.Value == nil }) {
			key, value, err := record.Decode(e.Key, e.Value)
			if err != nil {
				t.Fatal(err)
			}
			equal(t, string(key.Encode()), string(e.Key))
			if hasOneOrder(value) {
				equal(t, string(value.AppendTo(nil)), string(e.Value))
				exact[key.Kind]++
			}
		}
	}
	equal(t, len(exact), 8)
}

func hasOneOrder(value record.Value) bool {
	switch v := value.(type) {
	case *record.Target:
		return len(v.ByTopic()) < 2
	case *record.Current:
		return len(v.Assigned.ByTopic()) < 2 && len(v.Revoking.ByTopic()) < 2
	}
	return true
}

// view is all that clients can see of a group.
func view(s *State, id string) []kmsg.Response {
	everything := &kmsg.OffsetFetchRequest{Version: 7, Group: id}
	stableOnly := &kmsg.OffsetFetchRequest{Version: 7, Group: id, RequireStable: true}
	for t := range s.env.Topics.All() {
		stableOnly.Topics = append(stableOnly.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.Name, Partitions: []int32{0, 1, 2, 3}})
	}
	return []kmsg.Response{
		s.serve(everything), s.serve(stableOnly),
		s.serve(&kmsg.ConsumerGroupDescribeRequest{Groups: []string{id}}),
		s.serve(&kmsg.DescribeGroupsRequest{Groups: []string{id}}),
	}
}
