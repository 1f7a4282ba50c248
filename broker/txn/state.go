package txn

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group"
)

// These are the group coordinator's, so that one runtime can drive both.
type (
	// Token names a request until it is answered.
	Token = group.Token
	// Call is the circumstances of a request, of which only Token and Now matter here.
	Call = group.Call
	// Record is a record of __transaction_state. A nil Value is a tombstone.
	Record = group.Record
	// Reply answers a request, in that request's version.
	Reply = group.Reply
	// Part is the share of a request that falls to one partition.
	Part = group.Part
)

// Topics is an unchanging view of the cluster's topics. A group.Topics will do.
type Topics interface {
	ByName(name string) (group.Topic, bool)
}

// ProducerIDs returns an id that was never used, without blocking. If it has none at hand, the
// client gets COORDINATOR_LOAD_IN_PROGRESS and tries again, so reserve them ahead of need.
type ProducerIDs func() (id int64, ok bool)

// Partition names a partition of a topic.
type Partition struct {
	Topic  string
	Number int32
}

func (p Partition) compare(q Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, q.Topic), cmp.Compare(p.Number, q.Number))
}

// Result is what an operation asks its caller to do: append the records, then send the rest.
type Result struct {
	Records []Record
	Replies []Reply
	Markers []Marker
	Syncs   []Sync // these need not wait for the records
	Losses  []Sync // the syncs that have aborted their transactions, for the operator to hear of
}

// State is the transactional ids of one partition of __transaction_state.
type State struct {
	config Config
	topics Topics
	newID  ProducerIDs
	epoch  int32

	leaderEpoch LeaderEpoch // nil until UseSyncs

	byID       map[string]*transaction
	byProducer map[int64]*transaction
	timers     timerQueue
	attempts   uint64

	// The operation in progress.
	now         int64
	result      Result
	resultBytes int
}

// transaction is what is kept under a transactional id.
type transaction struct {
	id string
	status
	syncing       *syncing  // set from a request to commit until the decision; no write is let in meanwhile
	ending        *progress // set while markers are being written
	unsaved       bool      // it is complete, and the log does not say so yet
	refusedCommit bool      // a partition may have lost batches of the latest transaction
	due           int64
	place         int // one more than its position among the timers; zero if it has none
}

// step is the syncs or the markers that are in progress, or nil.
func (t *transaction) step() *progress {
	if t.syncing != nil {
		return t.syncing.progress
	}
	return t.ending
}

// waiter is a request that has yet to be answered.
type waiter struct {
	token    Token
	request  kmsg.Request
	deadline int64
}

// New returns a State that is ready to load. The config must be valid.
func New(config Config, topics Topics, coordinatorEpoch int32, ids ProducerIDs) *State {
	return &State{
		config: config, topics: topics, newID: ids, epoch: coordinatorEpoch,
		byID: map[string]*transaction{}, byProducer: map[int64]*transaction{},
	}
}

// TopicsChanged replaces the view of the topics.
func (s *State) TopicsChanged(topics Topics) { s.topics = topics }

// Handle serves a request of a kind that the package comment lists, and panics on any other.
func (s *State) Handle(call Call, request kmsg.Request) Result {
	s.now = call.Now.UnixMilli()
	s.attempt(waiter{call.Token, request, call.Now.Add(s.config.MaxWait).UnixMilli()})
	return s.takeResult()
}

// attempt answers a request, or leaves it with the transaction whose syncs or markers are in its way.
func (s *State) attempt(w waiter) {
	response, blocker := s.serve(w.request)
	if blocker == nil {
		s.reply(w, response)
		return
	}
	step := blocker.step()
	step.waiters = append(step.waiters, w)
	s.schedule(blocker)
}

func (s *State) serve(request kmsg.Request) (response kmsg.Response, blocker *transaction) {
	switch r := request.(type) {
	case *kmsg.InitProducerIDRequest:
		code := s.initProducer(r)
		t := s.byID[text(r.TransactionalID)]
		return initResponse(r, code, t), blocking(t, code)
	case *kmsg.AddPartitionsToTxnRequest:
		return s.addPartitions(r)
	case *kmsg.AddOffsetsToTxnRequest:
		code := s.addOffsets(r)
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: forVersion(code, r.Version < 2)}, blocking(s.byID[r.TransactionalID], code)
	case *kmsg.EndTxnRequest:
		code := s.endTxn(r)
		t := s.byID[r.TransactionalID]
		return endResponse(r, code, t), blocking(t, code)
	case *kmsg.DescribeTransactionsRequest:
		return answerDescribe(r, s.describe), nil
	case *kmsg.ListTransactionsRequest:
		return s.list(r), nil
	}
	panic(fmt.Sprintf("txn: cannot serve a %T", request))
}

func blocking(t *transaction, code int16) *transaction {
	if code != kerr.ConcurrentTransactions.Code {
		return nil
	}
	return t
}

// forVersion hides a code from clients that predate it.
func forVersion(code int16, old bool) int16 {
	if old && code == kerr.ProducerFenced.Code {
		return kerr.InvalidProducerEpoch.Code
	}
	return code
}

func (s *State) reply(w waiter, response kmsg.Response) {
	response.SetVersion(w.request.GetVersion())
	s.result.Replies = append(s.result.Replies, Reply{Token: w.token, Response: response})
}

// set changes a transaction in memory.
func (s *State) set(t *transaction, next status) {
	if s.byProducer[t.producerID] != t || next.producerID != t.producerID {
		s.unindex(t)
		s.byID[t.id], s.byProducer[next.producerID] = t, t
	}
	t.status = next
}

func (s *State) unindex(t *transaction) {
	if delete(s.byID, t.id); s.byProducer[t.producerID] == t {
		delete(s.byProducer, t.producerID)
	}
}

// save changes a transaction and writes its record.
func (s *State) save(t *transaction, next status) {
	s.set(t, next)
	t.unsaved = false
	s.write(t.id, next.encode())
	s.schedule(t)
}

func keyOf(id string) []byte {
	return (&kmsg.TxnMetadataKey{TransactionalID: id}).AppendTo(make([]byte, 0, 4+len(id)))
}

// Barrier is a record that changes nothing: a tombstone for the empty id. Its commit proves that the
// State's coordinator has not been deposed.
func Barrier() Record { return Record{Key: keyOf("")} }

func (s *State) write(id string, value []byte) {
	key := keyOf(id)
	s.result.Records = append(s.result.Records, Record{Key: key, Value: value})
	s.resultBytes += len(key) + len(value)
}

func (s *State) takeResult() Result {
	result := s.result
	s.result, s.resultBytes = Result{}, 0
	return result
}

// Apply takes one record of the log, during the load.
func (s *State) Apply(r Record) error {
	var key kmsg.TxnMetadataKey
	if err := key.ReadFrom(r.Key); err != nil || key.Version != 0 {
		return fmt.Errorf("a transaction's record has the unknown key %x", r.Key[:min(len(r.Key), 32)])
	}
	t := cmp.Or(s.byID[key.TransactionalID], &transaction{id: key.TransactionalID})
	if r.Value == nil {
		s.unindex(t)
		return nil
	}
	loaded, err := decode(r.Value)
	if err != nil {
		return fmt.Errorf("the record of transactional id %q: %w", t.id, err)
	}
	s.set(t, loaded)
	return nil
}

// Loaded ends the load. What is overdue follows in Ticks.
func (s *State) Loaded(now time.Time) {
	s.now = now.UnixMilli()
	for _, t := range s.byID {
		if t.prepared() {
			t.ending = newProgress(t.partitions, s.now)
		}
		s.schedule(t)
	}
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func sortedSet(partitions []Partition) []Partition {
	slices.SortFunc(partitions, Partition.compare)
	return slices.Compact(partitions)
}
