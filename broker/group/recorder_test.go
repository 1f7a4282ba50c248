//go:build compat

package group

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/base"
	"millrace/broker/group/consumer"
	"millrace/broker/group/record"
	"millrace/protocol/batch"
	"millrace/test/rig"
)

var histories = flag.Int("record", 0, "record this many histories from the real Kafka into "+transcriptFile)

// Kafka gives no sign that it has parked a request or finished work in the background, so the
// recorder, unlike a test, has to allow it time.
const (
	backgroundDelay = 40 * time.Millisecond
	replyTimeout    = 2 * time.Second
)

type recorder struct {
	*harness
	addr    string
	waiting map[machine.Token]<-chan []byte
	seen    map[string]bool // member ids
}

// TestRecordKafka drives Kafka and a State side by side, and logs each difference. A history ends
// at its first one, so read the log: only the departures that doc.go lists may be in it.
//
//	go test -tags compat -v -run RecordKafka ./broker/group -record 60
func TestRecordKafka(t *testing.T) {
	if *histories == 0 {
		t.Skip("needs -record")
	}
	kafka, err := rig.Start(rig.Options{Kind: rig.Kafka, Dir: t.TempDir(), JVMFlags: []string{"-XX:TieredStopAtLevel=1"}, Settings: map[string]string{
		"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1", "group.coordinator.append.linger.ms": "0",
		"group.max.size": "4", "group.consumer.max.size": "4", "group.consumer.assignment.interval.ms": "0",
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer kafka.Kill()
	r := &recorder{harness: newHarness(t), addr: kafka.Addr, seen: map[string]bool{}}
	recorded := transcript{Topics: r.prepare()}
	for seed := range uint64(*histories) {
		r.harness, r.waiting = newHarness(t, smallGroups), map[machine.Token]<-chan []byte{}
		r.setTopics(recorded.Topics)
		story := r.history(newGenerator(r.harness, fmt.Sprint("g", seed), seed))
		if story.Log != nil { // now, before Kafka ends the members' sessions
			story.Log = r.readLog(filepath.Join(kafka.DataDir, "__consumer_offsets-0", "00000000000000000000.log"))[story.Group]
		}
		recorded.Histories = append(recorded.Histories, story)
	}
	var file bytes.Buffer
	zipped := gzip.NewWriter(&file)
	if err := errors.Join(json.NewEncoder(zipped).Encode(recorded), zipped.Close(), os.WriteFile(transcriptFile, file.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// post sends a request on a connection of its own, and delivers the reply's body.
func (r *recorder) post(request kmsg.Request) <-chan []byte {
	conn, err := net.Dial("tcp", r.addr)
	if err == nil {
		_, err = conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("client")).AppendRequest(nil, request, 0))
	}
	if err != nil {
		r.Fatal(err)
	}
	body := make(chan []byte, 1)
	go func() {
		defer conn.Close()
		header := make([]byte, 8, 9)
		if request.IsFlexible() {
			header = header[:9]
		}
		if _, err := io.ReadFull(conn, header); err == nil {
			data, _ := io.ReadAll(io.LimitReader(conn, int64(binary.BigEndian.Uint32(header))+4-int64(len(header))))
			body <- data
		}
	}()
	return body
}

func await(body <-chan []byte, limit time.Duration) []byte {
	select {
	case data := <-body:
		return data
	case <-time.After(limit): //nolint:forbidigo // Kafka runs on the real clock
		return nil
	}
}

func retry[R kmsg.Response](r *recorder, request kmsg.Request, done func(R) bool) R {
	for range 1000 {
		if response := r.decodeResponse(request.Key(), request.GetVersion(), await(r.post(request), time.Minute)).(R); done(response) {
			return response
		}
		await(nil, backgroundDelay)
	}
	panic(fmt.Sprintf("Kafka keeps refusing %+v", request))
}

func (r *recorder) prepare() (topics topicList) {
	for _, t := range []machine.Topic{apples, pears} {
		create := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 30_000}
		create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: t.Name, NumPartitions: t.Partitions, ReplicationFactor: 1}}
		t.ID = retry(r, create, func(c *kmsg.CreateTopicsResponse) bool { return c.Topics[0].ErrorCode == 0 }).Topics[0].TopicID
		topics = append(topics, t)
	}
	for kind := range int8(2) {
		find := &kmsg.FindCoordinatorRequest{Version: 1, CoordinatorKey: "g", CoordinatorType: kind}
		retry(r, find, func(f *kmsg.FindCoordinatorResponse) bool { return f.ErrorCode == 0 })
	}
	retry(r, &kmsg.OffsetFetchRequest{Version: 2, Group: "g"}, func(f *kmsg.OffsetFetchResponse) bool { return f.ErrorCode == 0 })
	return topics
}

func (r *recorder) history(g *generator) history {
	story := history{Group: g.group}
	g.producerID = retry(r, &kmsg.InitProducerIDRequest{TransactionalID: &g.group, TransactionTimeoutMillis: 900_000},
		func(p *kmsg.InitProducerIDResponse) bool { return p.ErrorCode == 0 }).ProducerID
	join := func() {
		retry(r, &kmsg.AddOffsetsToTxnRequest{TransactionalID: g.group, ProducerID: g.producerID, Group: g.group},
			func(a *kmsg.AddOffsetsToTxnResponse) bool { return a.ErrorCode == 0 })
	}
	join()
	for range 60 {
		s := step{Marker: &entry{ProducerID: g.producerID, Commit: g.IntN(3) > 0}}
		if g.IntN(30) == 0 {
			retry(r, &kmsg.EndTxnRequest{TransactionalID: g.group, ProducerID: g.producerID, Commit: s.Marker.Commit},
				func(e *kmsg.EndTxnResponse) bool { return e.ErrorCode == 0 })
			join() // succeeds once the marker is written
			r.play(s)
		} else {
			s = r.step(g)
			if s.Replies == nil {
				return story
			}
		}
		story.Steps = append(story.Steps, s)
	}
	story.Log = []entry{}
	return story
}

// step has nil Replies if the two differ.
func (r *recorder) step(g *generator) step {
	request := g.request()
	s := step{Key: request.Key(), Version: request.GetVersion(), Request: request.AppendTo(nil), Replies: map[machine.Token][]byte{}}
	body, limit := r.post(request), replyTimeout
	if s.Key == int16(kmsg.JoinGroup) || s.Key == int16(kmsg.SyncGroup) {
		limit = backgroundDelay
	}
	early := await(body, limit)
	s.NewID = r.newID(g.group, request, early)
	r.waiting[r.tokens+1] = body
	for token, ours := range r.play(s) {
		data := early
		if token != r.tokens && abandoned(ours) {
			data = await(r.waiting[token], backgroundDelay)
		} else if token != r.tokens || early == nil {
			data = await(r.waiting[token], replyTimeout)
		}
		delete(r.waiting, token)
		if data == nil && token != r.tokens && abandoned(ours) {
			continue
		} else if data == nil {
			r.Logf("%s: only we answer %+v after %+v", g.group, ours, request)
			return step{}
		}
		theirs := r.decodeResponse(ours.Key(), ours.GetVersion(), data)
		if list, ok := theirs.(*kmsg.ListGroupsResponse); ok {
			list.Groups = slices.DeleteFunc(list.Groups, func(listed kmsg.ListGroupsResponseGroup) bool { return listed.Group != g.group })
		}
		if diff := cmp.Diff(theirs, ours, hashOrder); diff != "" {
			r.Logf("%s: after %T%+v (-Kafka +ours)\n%s", g.group, request, request, diff)
			return step{}
		}
		s.Replies[token] = theirs.AppendTo(nil)
	}
	for token, body := range r.waiting {
		if len(body) > 0 || token == r.tokens && early != nil {
			r.Logf("%s: only Kafka answers request %d after %T%+v", g.group, token, request, request)
			return step{}
		}
	}
	if c := r.consumerGroup(g.group); c != nil && slices.ContainsFunc(c.Members(), func(m *consumer.Member) bool { return m.Regex != "" }) {
		await(nil, backgroundDelay)
	}
	return s
}

// abandoned reports whether a reply could be one to a request that Kafka never answers.
func abandoned(response kmsg.Response) bool {
	if join, ok := response.(*kmsg.JoinGroupResponse); ok {
		return join.ErrorCode == kerr.RebalanceInProgress.Code
	}
	code := response.(*kmsg.SyncGroupResponse).ErrorCode
	return code == kerr.RebalanceInProgress.Code || code == kerr.UnknownMemberID.Code
}

// newID finds the member id that a request made Kafka invent.
func (r *recorder) newID(groupID string, request kmsg.Request, reply []byte) []byte {
	var ids []string
	if reply == nil {
		described := retry(r, &kmsg.DescribeGroupsRequest{Groups: []string{groupID}}, func(*kmsg.DescribeGroupsResponse) bool { return true })
		ids = base.Map(described.Groups[0].Members, func(m kmsg.DescribeGroupsResponseGroupMember) string { return m.MemberID })
	} else {
		switch response := r.decodeResponse(request.Key(), request.GetVersion(), reply).(type) {
		case *kmsg.JoinGroupResponse:
			ids = []string{response.MemberID}
		case *heartbeatResponse:
			ids = []string{base.Text(response.MemberID)}
		}
	}
	for _, id := range ids {
		if len(id) < 22 || r.seen[id] {
			continue
		}
		r.seen[id] = true
		random, _ := base64.RawURLEncoding.DecodeString(id)
		if len(id) > 36 {
			random, _ = hex.DecodeString(strings.ReplaceAll(id[len(id)-36:], "-", ""))
		}
		return random
	}
	return nil
}

func (r *recorder) readLog(path string) map[string][]entry {
	data, err := os.ReadFile(path)
	logs, groupOf := map[string][]entry{}, map[int64]string{}
	for err == nil && len(data) > 0 {
		var header batch.Header
		if header, err = batch.ParseHeader(data); err != nil {
			break
		}
		err = batch.Batch(data[:header.Size]).EachRecord(header, 1<<20, func(stored batch.Record) error {
			e := entry{ProducerID: header.ProducerID}
			if len(stored.Key) == 4 {
				e.Commit = stored.Key[3] == 1
				logs[groupOf[e.ProducerID]] = append(logs[groupOf[e.ProducerID]], e)
				return nil
			}
			e.Record = machine.Record{Key: stored.Key, Value: stored.Value}
			key, _, err := record.Decode(e.Key, e.Value)
			groupOf[e.ProducerID], logs[key.Group] = key.Group, append(logs[key.Group], e)
			return err
		})
		data = data[header.Size:]
	}
	if err != nil {
		r.Fatal(err)
	}
	return logs
}
