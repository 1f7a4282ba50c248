package broker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/config"
)

// limited is a broker whose warnings can be read.
type limited struct {
	running
	mu     sync.Mutex
	output bytes.Buffer
}

func (l *limited) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.output.Write(p)
}

func runLimited(t *testing.T, dir string, change func(*config.Broker)) *limited {
	l, options := new(limited), testOptions(dir)
	options.Logger = zerolog.New(l).Level(zerolog.WarnLevel)
	options.Config.Groups.Partitions, options.Config.Transactions.Partitions = 1, 1
	change(&options.Config)
	l.running = run(t, options)
	return l
}

func (l *limited) until(what string, done func() bool) {
	l.t.Helper()
	for poll := time.Tick(5 * time.Millisecond); !done(); <-poll {
		if l.ctx.Err() != nil {
			l.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (l *limited) warns(text string) {
	l.t.Helper()
	l.until(text, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return strings.Contains(l.output.String(), text)
	})
}

// open connects and sends data, which the broker may cut short.
func (l *limited) open(address string, data []byte) net.Conn {
	socket, err := net.Dial("tcp", address)
	must(l.t, err)
	l.t.Cleanup(func() { _ = socket.Close() })
	must(l.t, socket.SetDeadline(time.Now().Add(time.Minute)))
	_, _ = socket.Write(data)
	return socket
}

func (l *limited) closes(socket net.Conn, why string) {
	l.t.Helper()
	l.warns(why)
	if _, err := io.Copy(io.Discard, socket); errors.Is(err, os.ErrDeadlineExceeded) {
		l.t.Fatal("the connection is still open")
	}
}

func wireForm(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)
}

func answers(socket net.Conn) bool {
	_, err := socket.Read(make([]byte, 1))
	return err == nil
}

// partialProduce is the start of a frame of the given size.
func partialProduce(size, sent int) []byte {
	frame := append(wireForm(&kmsg.ProduceRequest{Version: 9}), make([]byte, sent)...)
	binary.BigEndian.PutUint32(frame, uint32(size))
	return frame
}

func TestConnectionPastALimitIsRefusedUntilAnotherEnds(t *testing.T) {
	for why, change := range map[string]func(*config.Broker){
		"max.connections is 1":                       func(c *config.Broker) { c.Limits.MaxConnections = 1 },
		"max.connections.per.ip allows an address 1": func(c *config.Broker) { c.Limits.MaxPerAddress = 1 },
		"overrides allows this address 1":            func(c *config.Broker) { c.Limits.MaxPerAddress, c.Limits.AddressOverrides = 0, "127.0.0.1:1" },
	} {
		l, hello := runLimited(t, t.TempDir(), change), wireForm(&kmsg.ApiVersionsRequest{})
		first := l.open(l.Addr(), hello)
		if !answers(first) {
			t.Fatalf("%s: the first connection is refused", why)
		}
		l.closes(l.open(l.Addr(), nil), why)
		must(t, first.Close())
		l.until("room", func() bool { return answers(l.open(l.Addr(), hello)) })
	}
}

func TestHTTPConnectionsAreLimited(t *testing.T) {
	l := runLimited(t, t.TempDir(), func(c *config.Broker) { c.HTTPListen, c.Limits.MaxHTTPConnections = "127.0.0.1:0", 1 })
	get := []byte("GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
	first := l.open(l.HTTPAddr(), get)
	if !answers(first) {
		t.Fatal("the first connection is refused")
	}
	l.closes(l.open(l.HTTPAddr(), nil), "http.max.connections is 1")
	must(t, first.Close())
	l.until("room", func() bool { return answers(l.open(l.HTTPAddr(), get)) })
}

func TestStalledConnectionsAreClosedAndIdleOnesAreNot(t *testing.T) {
	t.Parallel()
	l := runLimited(t, t.TempDir(), func(c *config.Broker) { c.Limits.MaxStall, c.Topic.SegmentBytes = time.Millisecond, 1<<30 })
	idle := l.open(l.Addr(), nil)
	l.create("t", 1)
	l.write("t", strings.Repeat("x", 900_000))
	fetch := &kmsg.FetchRequest{Version: 4, ReplicaID: -1, MaxBytes: 1 << 20, Topics: []kmsg.FetchRequestTopic{
		{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{{PartitionMaxBytes: 1 << 20}}},
	}}
	deaf := l.open(l.Addr(), bytes.Repeat(wireForm(fetch), 200))
	l.closes(l.open(l.Addr(), partialProduce(1<<20, 10)), "stalled inside a request for connections.max.stall.ms")
	l.closes(deaf, "not read its replies for connections.max.stall.ms")
	if _, err := idle.Write(wireForm(&kmsg.ApiVersionsRequest{})); err != nil || !answers(idle) {
		t.Errorf("the idle connection is closed: %v", err)
	}
}

func TestPartialFrameYieldsItsMemoryToAWholeOne(t *testing.T) {
	t.Parallel()
	l := runLimited(t, t.TempDir(), func(c *config.Broker) { c.Limits.RequestMemoryBytes, c.Topic.SegmentBytes = 1<<20, 1<<30 })
	l.create("t", 1)
	l.open(l.Addr(), partialProduce(1<<20, 10)) // too little to be given any
	stalled := l.open(l.Addr(), partialProduce(1<<20, 10_000))
	l.until("a reservation", func() bool { return l.server.Memory.Frames.Used() > 0 })
	l.write("t", "small", strings.Repeat("x", 20_000))
	if l.server.Refused.Stalled.Load() != 0 {
		t.Error("small requests needed the memory of a larger one")
	}
	l.write("t", strings.Repeat("x", 900_000))
	l.closes(stalled, "while others wait for its part of queued.max.request.bytes")
	l.until("every lease to end", func() bool { return l.server.Memory.Used() == 0 })
	if n := l.server.Refused.Stalled.Load(); n != 1 {
		t.Errorf("%d connections were closed", n)
	}
}

func TestGroupsAndTransactionalIDsOverALimitAreKeptAndNewOnesRefused(t *testing.T) {
	dir := t.TempDir()
	try := func(l *limited, id string, want error) {
		t.Helper()
		commit := kmsg.NewPtrOffsetCommitRequest()
		commit.Group, commit.Topics = id, []kmsg.OffsetCommitRequestTopic{
			{Topic: "t", TopicID: l.cluster.View().Topic("t").ID, Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)},
		}
		committed, err := commit.RequestWith(l.ctx, l.client)
		must(t, err)
		begin := &kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1}
		begun, err := begin.RequestWith(l.ctx, l.client)
		must(t, err)
		for _, code := range []int16{committed.Topics[0].Partitions[0].ErrorCode, begun.ErrorCode} {
			if err := kerr.ErrorForCode(code); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", id, err, want)
			}
		}
	}
	l := runLimited(t, dir, func(c *config.Broker) { c.Limits.MaxGroups, c.Limits.MaxTransactionalIDs = 2, 2 })
	l.create("t", 1)
	try(l, "a", nil)
	try(l, "b", nil)
	try(l, "c", kerr.PolicyViolation)
	must(t, l.Close())

	l = runLimited(t, dir, func(c *config.Broker) { c.Limits.MaxGroups, c.Limits.MaxTransactionalIDs = 1, 1 })
	try(l, "a", nil)
	try(l, "b", nil)
	try(l, "c", kerr.PolicyViolation)
	joined, err := (&kmsg.JoinGroupRequest{Group: "c", SessionTimeoutMillis: 10_000}).RequestWith(l.ctx, l.client)
	must(t, err)
	beat, err := (&kmsg.ConsumerGroupHeartbeatRequest{
		Group: "c", MemberID: "m", SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}).RequestWith(l.ctx, l.client)
	must(t, err)
	if want := kerr.PolicyViolation.Code; joined.ErrorCode != want || beat.ErrorCode != want {
		t.Errorf("joins got the codes %d and %d", joined.ErrorCode, beat.ErrorCode)
	}
	l.warns("max.groups is 1")
	l.warns("max.transactional.ids is 1")
}
