package group

import (
	"encoding/base64"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
)

// Token names a request until it is answered. The caller chooses it.
type Token uint64

// Call is the circumstances of a request.
type Call struct {
	Token      Token
	Now        time.Time
	ClientID   string
	ClientHost string                  // as Kafka shows it: "/192.0.2.1"
	MaySee     func(topic string) bool // limits what a regular expression matches and a fetch of all offsets shows; nil allows all
	MayUse     func(topic string) bool // limits the topics whose offsets a request names; nil allows all
}

// Record is a record of __consumer_offsets. A nil Value is a tombstone.
type Record struct{ Key, Value []byte }

// Reply answers a request, in that request's version.
type Reply struct {
	Token    Token
	Response kmsg.Response
}

// Result is what an operation asks its caller to do: append the records, then send the replies.
type Result struct {
	Records []Record
	Replies []Reply
}

// Units divides the records into runs that must each be stored all or none. Offsets are deleted one by one, so
// deleting many needs no huge batch.
func (r Result) Units() iter.Seq[[]Record] {
	return func(yield func([]Record) bool) {
		start := 0
		for i, next := range r.Records {
			if i > start && next.Value == nil && record.IsOffset(next.Key) {
				if !yield(r.Records[start:i]) {
					return
				}
				start = i
			}
		}
		if start < len(r.Records) {
			yield(r.Records[start:])
		}
	}
}

// State is the groups and offsets of one partition of __consumer_offsets.
type State struct {
	config Config
	topics topicView
	random io.Reader

	groups       map[string]*group
	transactions map[int64]map[*group]bool   // by producer id: where it has pending offsets
	staged       map[record.Key]record.Value // while loading: the last value of each key but offsets
	timers       timerQueue
	expiry       timer
	counter      uint64
	unconfirmed  bool // see AwaitsConfirmation

	// The operation in progress.
	now         time.Time
	call        Call
	result      Result
	resultBytes int
}

// group is what is kept under a group id. Its offsets outlast a change of type.
type group struct {
	id       string
	classic  *classicGroup // exactly one of these two is set
	consumer *consumerGroup
	offsets  map[topicPartition]offset
	pending  map[topicPartition]map[int64]offset // by producer id
}

func (g *group) empty() bool {
	if g.consumer != nil {
		return len(g.consumer.members) == 0
	}
	return g.classic.phase == empty
}

// New returns a State that is ready to load. The config must be valid. Member ids are drawn from
// the seed, which must never be used twice.
func New(config Config, topics Topics, seed [32]byte) *State {
	return &State{
		config:       config,
		topics:       topicView{Topics: topics, version: 1, hashes: map[string]uint64{}},
		random:       rand.NewChaCha8(seed),
		groups:       map[string]*group{},
		transactions: map[int64]map[*group]bool{},
		staged:       map[record.Key]record.Value{},
	}
}

// Handle serves a request of a kind that the package comment lists, and panics on any other.
func (s *State) Handle(call Call, request kmsg.Request) Result {
	s.now, s.call = call.Now, call
	if !storable(call, request) {
		s.reply(s.caller(request), Refuse(request, s.usable(), kerr.InvalidRequest.Code))
	} else if response := s.serve(request); response != nil {
		s.reply(s.caller(request), response)
	}
	s.call = Call{}
	return s.takeResult()
}

// serve returns nil where the operation sees to its own reply.
func (s *State) serve(request kmsg.Request) kmsg.Response {
	switch r := request.(type) {
	case *kmsg.JoinGroupRequest:
		s.joinGroup(r)
		return nil
	case *kmsg.SyncGroupRequest:
		s.syncGroup(r)
		return nil
	case *kmsg.HeartbeatRequest:
		return &kmsg.HeartbeatResponse{ErrorCode: s.heartbeat(r)}
	case *kmsg.LeaveGroupRequest:
		return s.leaveGroup(r)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return s.consumerHeartbeat(r)
	case *kmsg.OffsetCommitRequest:
		return answerCommit(r, s.usable(), func(topics []offsetTopic) int16 { return s.commit(r, topics) })
	case *kmsg.TxnOffsetCommitRequest:
		return answerTxnCommit(r, s.usable(), func(topics []offsetTopic) int16 { return s.txnCommit(r, topics) })
	case *kmsg.OffsetFetchRequest:
		return answerFetch(r, func(g fetchGroup) fetchedGroup { return s.fetchOffsets(r, g) })
	case *kmsg.OffsetDeleteRequest:
		return s.deleteOffsets(r)
	case *kmsg.ListGroupsRequest:
		return s.listGroups(r)
	case *kmsg.DescribeGroupsRequest:
		return s.describeGroups(r)
	case *kmsg.ConsumerGroupDescribeRequest:
		return s.describeConsumerGroups(r)
	case *kmsg.DeleteGroupsRequest:
		return s.deleteGroups(r)
	}
	panic(fmt.Sprintf("group: cannot serve a %T", request))
}

// storable keeps out strings that flexible requests can carry but records cannot.
func storable(call Call, request kmsg.Request) bool {
	const suffixBytes = 37 // what a member id adds to a client id or instance id
	longest := 0
	switch r := request.(type) {
	case *kmsg.JoinGroupRequest:
		longest = max(len(r.Group), len(r.MemberID), len(r.ProtocolType), len(call.ClientID)+suffixBytes, len(text(r.InstanceID))+suffixBytes)
		for _, p := range r.Protocols {
			longest = max(longest, len(p.Name))
		}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		longest = max(len(r.Group), len(r.MemberID), len(text(r.InstanceID)), len(text(r.SubscribedTopicRegex)))
	case *kmsg.OffsetCommitRequest:
		longest = len(r.Group)
	case *kmsg.TxnOffsetCommitRequest:
		longest = len(r.Group)
	}
	return longest <= record.MaxStringBytes
}

// waiter is a request that has yet to be answered.
type waiter struct {
	token   Token
	version int16
}

func (s *State) caller(request kmsg.Request) *waiter {
	return &waiter{s.call.Token, request.GetVersion()}
}

func (s *State) reply(w *waiter, response kmsg.Response) {
	response.SetVersion(w.version)
	s.result.Replies = append(s.result.Replies, Reply{w.token, response})
}

// write adds a record to the result: a tombstone if the value is nil.
func (s *State) write(key record.Key, value record.Value) {
	r := Record{Key: key.Encode()}
	if value != nil {
		r.Value = value.AppendTo(make([]byte, 0, 64))
	}
	s.result.Records = append(s.result.Records, r)
	s.resultBytes += len(r.Key) + len(r.Value)
}

func (s *State) takeResult() Result {
	result := s.result
	s.result, s.resultBytes = Result{}, 0
	return result
}

// next gives rising numbers, for whatever needs an order.
func (s *State) next() uint64 {
	s.counter++
	return s.counter
}

// refusesGroup reports whether an id would be one group too many. A load keeps all that are stored.
func (s *State) refusesGroup(id string) bool {
	return s.config.MaxGroups > 0 && len(s.groups) >= s.config.MaxGroups && s.groups[id] == nil
}

// ensureGroup makes an unknown group an empty classic one, which needs no record of its own.
func (s *State) ensureGroup(id string) *group {
	g := s.groups[id]
	if g == nil {
		g = &group{id: id, classic: &classicGroup{id: id, since: s.now.UnixMilli()}}
		s.groups[id] = g
	}
	return g
}

// eraseMembership deletes all of a group but its offsets. The caller gives it a new type or drops it.
func (s *State) eraseMembership(g *group) {
	if g.consumer != nil {
		s.eraseConsumerGroup(g.consumer)
	} else {
		s.eraseClassicGroup(g.classic)
	}
	g.classic, g.consumer = nil, nil
}

func (s *State) randomBytes() (b [16]byte) {
	_, _ = s.random.Read(b[:]) // it cannot fail
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return b
}

func (s *State) newClassicID(prefix string) string {
	b := s.randomBytes()
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix, b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func (s *State) newConsumerID() string {
	for {
		b := s.randomBytes()
		// Tools would take a leading dash for a flag.
		if id := base64.RawURLEncoding.EncodeToString(b[:]); id[0] != '-' {
			return id
		}
	}
}

// refusal is an error code with the message that some replies carry.
type refusal struct {
	code    int16
	message string
}

func refuse(kind *kerr.Error, format string, args ...any) *refusal {
	return &refusal{kind.Code, fmt.Sprintf(format, args...)}
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func nullable(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// tally counts occurrences, and holds no zeros.
type tally[K comparable] map[K]int

func (t *tally[K]) add(key K, delta int) {
	if n := (*t)[key] + delta; n == 0 {
		delete(*t, key)
	} else {
		put((*map[K]int)(t), key, n)
	}
}

// put makes a map on first use, since most groups need few of theirs.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
