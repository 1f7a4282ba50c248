package txn

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/producer"
	"millrace/protocol/batch"
)

type topicList map[string]int32

func (l topicList) ByName(name string) (machine.Topic, bool) {
	return machine.Topic{Name: name, Partitions: l[name]}, l[name] > 0
}

var apples, pears = Partition{"apples", 0}, Partition{"pears", 1}

// harness is a broker without I/O: a coordinator with its log, and the partitions that it writes to.
type harness struct {
	*testing.T
	*State
	clock      time.Time
	view       topicList
	nextID     int64
	noIDs      bool
	log        []machine.Record
	tokens     machine.Token
	replies    map[machine.Token]kmsg.Response
	held       []Marker // sent, and not yet delivered
	syncs      []Sync   // likewise
	slow       bool     // markers and syncs stay held until deliver
	durable    bool     // each State gets UseSyncs
	firstEpoch int32    // of each partition's leader
	partitions map[Partition]*replica
}

type replica struct {
	*producer.Table
	end     batch.Offset
	markers []batch.Batch
	epochs  Epochs
	hidden  bool // the coordinator knows of no leader
	log     []logged
	synced  int // how much of the log
}

// logged is a batch, or a marker.
type logged struct {
	batch.Header
	marker batch.Marker
}

func (r *replica) append(entry logged) batch.Header {
	entry.BaseOffset = r.end
	r.end, r.log = entry.NextOffset(), append(r.log, entry)
	if entry.Control() {
		r.ApplyMarker(entry.Header, entry.marker, 0)
	} else {
		r.Apply(entry.Header, 0)
	}
	return entry.Header
}

// cutPower keeps so many of the unsynced entries, and elects a leader that knows of the cut.
func (r *replica) cutPower(spared int) {
	kept := r.log[:min(r.synced+spared, len(r.log))]
	r.Table, r.end, r.log = producer.NewTable(0), 0, nil
	for _, entry := range kept {
		r.append(entry)
	}
	r.epochs.Leader++
	r.epochs.Loss = r.epochs.Leader
}

func newDurableHarness(t *testing.T) *harness {
	h := newHarness(t)
	h.durable, h.firstEpoch = true, 1
	h.State = h.load(0, nil)
	return h
}

func newHarness(t *testing.T) *harness {
	h := &harness{T: t, clock: time.UnixMilli(1_700_000_000_000), replies: map[machine.Token]kmsg.Response{}, partitions: map[Partition]*replica{}}
	h.view = topicList{"apples": 2, "pears": 2, offsetsTopic: 3}
	h.State = h.load(0, nil)
	return h
}

func (h *harness) load(epoch int32, log []machine.Record) *State {
	s := New(DefaultConfig(), h.view, epoch, func() (int64, bool) {
		if h.noIDs {
			return 0, false
		}
		h.nextID++
		return h.nextID - 1, true
	})
	for _, r := range log {
		if err := s.Apply(r); err != nil {
			h.Fatal(err)
		}
	}
	if h.durable {
		s.UseSyncs(func(p Partition) (int32, bool) { return h.replica(p).epochs.Leader, !h.replica(p).hidden })
	}
	s.Loaded(h.clock)
	return s
}

// failover loses the syncs and markers on their way, and the waiting requests.
func (h *harness) failover() {
	h.State, h.held, h.syncs = h.load(h.epoch+1, h.log), nil, nil
	h.pass(0)
}

func (h *harness) take(result Result) {
	h.log, h.held = append(h.log, result.Records...), append(h.held, result.Markers...)
	h.syncs = append(h.syncs, result.Syncs...)
	for _, r := range result.Replies {
		if h.replies[r.Token] != nil {
			h.Fatalf("request %d is answered twice", r.Token)
		}
		h.replies[r.Token] = decodeResponse(h.T, r.Response, r.Response.AppendTo(nil))
	}
	if !h.slow {
		h.deliver()
	}
}

func decodeResponse(t *testing.T, like kmsg.Response, data []byte) kmsg.Response {
	response := kmsg.ResponseForKey(like.Key())
	response.SetVersion(like.GetVersion())
	if err := response.ReadFrom(data); err != nil {
		t.Fatal(err)
	}
	return response
}

// deliver serves the syncs and writes the markers that are held now.
func (h *harness) deliver() {
	held, syncs := h.held, h.syncs
	h.held, h.syncs = nil, nil
	for _, s := range syncs {
		h.sync(s)
	}
	for _, m := range held {
		h.markOnDisk(m)
	}
}

func (h *harness) markOnDisk(m Marker) {
	code, r := h.mark(m), h.replica(m.Partition)
	if code == 0 {
		r.synced = len(r.log)
	}
	h.take(h.MarkerDone(h.clock, m, OutcomeOf(code)))
}

func (h *harness) sync(s Sync) {
	r := h.replica(s.Partition)
	r.synced = len(r.log)
	h.take(h.SyncDone(h.clock, s, Written, r.epochs))
}

func (h *harness) replica(p Partition) *replica {
	if h.partitions[p] == nil {
		h.partitions[p] = &replica{Table: producer.NewTable(0), epochs: Epochs{Leader: h.firstEpoch}}
	}
	return h.partitions[p]
}

func (h *harness) mark(m Marker) int16 {
	r := h.replica(m.Partition)
	data, header := m.Batch(m.ProducerID, m.ProducerEpoch, h.clock.UnixMilli(), false)
	if err := r.AdmitMarker(header, m.Marker, m.TransactionVersion >= 2, nil); err != nil {
		return codeOf(err)
	}
	data.Stamp(r.end, 0)
	r.markers = append(r.markers, data)
	r.append(logged{header, m.Marker})
	return 0
}

func codeOf(err error) int16 {
	if kind, ok := errors.AsType[*kerr.Error](err); ok {
		return kind.Code
	}
	return 0
}

// produce takes a batch down the path that the package comments describe.
func (h *harness) produce(version int16, id string, p Partition, header batch.Header) (offset batch.Offset, code int16) {
	r := h.replica(p)
	guard, err := r.Verify(header, IsV2(kmsg.Produce, version), nil, 0)
	if guard.Needed() {
		response := h.ask(Check(kmsg.Produce, version, id, header.ProducerID, header.ProducerEpoch, FirstWrite{p, r.epochs}))
		if code := CheckCode(kmsg.Produce, version, response.(*kmsg.AddPartitionsToTxnResponse), p); code != 0 {
			return -1, code
		}
	}
	if err != nil {
		return -1, codeOf(err)
	}
	original, repeat, err := r.AdmitGuarded(header, guard, nil)
	if err != nil {
		return -1, codeOf(err)
	} else if repeat {
		return original.BaseOffset, 0
	}
	return r.append(logged{Header: header}).BaseOffset, 0
}

func (h *harness) send(request kmsg.Request) machine.Token {
	h.tokens++
	token := h.tokens
	h.take(h.Handle(machine.Call{Token: token, Now: h.clock}, request))
	return token
}

func (h *harness) ask(request kmsg.Request) kmsg.Response {
	h.Helper()
	response := h.replies[h.send(request)]
	if response == nil {
		h.Fatalf("%+v is waiting", request)
	}
	return response
}

func (h *harness) pass(d time.Duration) {
	for h.clock = h.clock.Add(d); !h.NextDeadline().After(h.clock); {
		h.take(h.Tick(h.clock))
	}
}

// client is the id and epoch that a producer believes it has.
type client struct {
	id    string
	pid   int64
	epoch int16
}

func (c client) init() *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{
		Version: 5, TransactionalID: &c.id, TransactionTimeoutMillis: 60_000, ProducerID: c.pid,
		ProducerEpoch: c.epoch,
	}
}

func (c client) add(partitions ...Partition) *kmsg.AddPartitionsToTxnRequest {
	r := &kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: c.id, ProducerID: c.pid, ProducerEpoch: c.epoch}
	for topic, numbers := range byTopic(partitions) {
		r.Topics = append(r.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: numbers})
	}
	return r
}

func (c client) check(produceVersion int16, p Partition) kmsg.Request {
	return Check(kmsg.Produce, produceVersion, c.id, c.pid, c.epoch, FirstWrite{Partition: p})
}

func (c client) end(version int16, commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: version, TransactionalID: c.id, ProducerID: c.pid, ProducerEpoch: c.epoch, Commit: commit}
}

func (c client) batch(sequence int32) batch.Header {
	return batch.Header{ProducerID: c.pid, ProducerEpoch: c.epoch, BaseSequence: sequence, Attributes: 0x10}
}

// after is the client once it has read a response.
func (c client) after(response kmsg.Response) client {
	if r, ok := response.(*kmsg.InitProducerIDResponse); ok && r.ErrorCode == 0 {
		return client{c.id, r.ProducerID, r.ProducerEpoch}
	}
	if r, ok := response.(*kmsg.EndTxnResponse); ok && r.ErrorCode == 0 && r.Version >= 5 {
		return client{c.id, r.ProducerID, r.ProducerEpoch}
	}
	return c
}

func newClient(id string) client { return client{id, none, none} }

func (h *harness) start(id string) client {
	return newClient(id).after(h.want(newClient(id).init(), nil))
}

func (h *harness) want(request kmsg.Request, kind *kerr.Error) kmsg.Response {
	h.Helper()
	response := h.ask(request)
	h.says(response, kind)
	return response
}

func (h *harness) says(response kmsg.Response, kind *kerr.Error) {
	h.Helper()
	if got := kerr.TypedErrorForCode(firstCode(response)); got != kind {
		h.Fatalf("got %v, want %v", got, kind)
	}
}

func firstCode(response kmsg.Response) int16 {
	switch r := response.(type) {
	case *kmsg.InitProducerIDResponse:
		return r.ErrorCode
	case *kmsg.AddOffsetsToTxnResponse:
		return r.ErrorCode
	case *kmsg.EndTxnResponse:
		return r.ErrorCode
	case *kmsg.ListTransactionsResponse:
		return r.ErrorCode
	case *kmsg.DescribeTransactionsResponse:
		return r.TransactionStates[0].ErrorCode
	case *kmsg.AddPartitionsToTxnResponse:
		topics := r.Transactions
		if len(topics) > 0 && len(topics[0].Topics) > 0 {
			return topics[0].Topics[0].Partitions[0].ErrorCode
		} else if len(r.Topics) > 0 {
			return r.Topics[0].Partitions[0].ErrorCode
		}
		return 0
	}
	panic("the request has no answer")
}

func (h *harness) stateOf(c client) string { return h.describe(c.id).State }

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	unexported := cmp.AllowUnexported(client{}, status{}, leaderEpochs{})
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreTypes(kmsg.Tags{}), unexported); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}
