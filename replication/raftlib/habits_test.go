package raftlib

import (
	"errors"
	"testing"
	"time"

	"millrace/replication/membership"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"
)

// These tests run the bare library, and fail if it drops a habit on which the package depends.

type libraryAppend struct {
	to       membership.Member
	request  *raft.AppendEntriesRequest
	response *raft.AppendEntriesResponse
	done     chan struct{}
}

// bare is the library for member 1 of three, whose peers grant every vote.
type bare struct {
	transport
	t       *testing.T
	store   *raft.InmemStore
	appends chan libraryAppend
	keys    chan string // of the stable store, as they are written
}

func (*bare) RequestVote(_ raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	response.Term, response.Granted = request.Term, true
	return nil
}

func (b *bare) AppendEntries(id raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	a := libraryAppend{memberOf(id), request, response, make(chan struct{})}
	if a.to == member(2) {
		b.appends <- a
	}
	select {
	case <-a.done:
		return nil
	case <-b.in.stopping:
		return errUnused
	}
}

type keyRecorder struct {
	*raft.InmemStore
	keys chan<- string
}

func (k keyRecorder) Set(key, value []byte) error {
	k.keys <- string(key)
	return k.InmemStore.Set(key, value)
}

func (k keyRecorder) SetUint64(key []byte, value uint64) error {
	k.keys <- string(key)
	return k.InmemStore.SetUint64(key, value)
}

func newBare(t *testing.T) *bare {
	e := newInstance(member(1), nil)
	b := &bare{transport{e}, t, raft.NewInmemStore(), make(chan libraryAppend, 64), make(chan string, 64)}
	config, kept := raftConfig(member(1), zerolog.Nop()), raft.NewInmemSnapshotStore()
	must(t, raft.BootstrapCluster(config, b.store, b.store, kept, b, configurationOf(membership.Membership{Voters: []membership.Member{member(1), member(2), member(3)}})))
	var err error
	e.raft, err = raft.NewRaft(config, &raft.MockFSM{}, b.store, keyRecorder{b.store, b.keys}, kept, b)
	must(t, err)
	t.Cleanup(func() {
		close(e.stopping)
		must(t, e.raft.Shutdown().Error())
	})
	return b
}

func (b *bare) next() libraryAppend {
	select {
	case a := <-b.appends:
		return a
	case <-time.After(patience):
		b.t.Fatal("the library sends no append")
		return libraryAppend{}
	}
}

// match answers as the transport does.
func (a libraryAppend) match(raftIndex uint64) {
	a.request.Entries = []*raft.Log{{Index: raftIndex}}
	a.response.Term, a.response.Success = a.request.Term, true
	close(a.done)
}

func (b *bare) append(request raft.AppendEntriesRequest) {
	b.t.Helper()
	request.RPCHeader = rpcHeader
	if response, ok := deliver[raft.AppendEntriesResponse](b.in, &request); !ok || !response.Success {
		b.t.Fatalf("got %+v", response)
	}
}

func TestLibraryTakesARewrittenRequestAsMatched(t *testing.T) {
	b := newBare(t)
	b.in.Campaign()
	a := b.next()
	if a.request.PrevLogEntry == 0 {
		t.Fatal("an append looks like a heartbeat")
	}
	b.in.raft.Apply(nil, 0)
	must(t, b.applied(4, func() { a.match(4) }))
	// With nothing to send it comes back all the same, which lends the transport its goroutine.
	if a = b.next(); a.request.PrevLogEntry != 4 {
		t.Fatalf("it goes on after entry %d", a.request.PrevLogEntry)
	}
	a.response.Term = a.request.Term + 1
	close(a.done)
	eventually(t, "a later term deposes it", func() bool { return b.in.raft.State() == raft.Follower })
}

// applied proposes the entry of an index, and waits for it once it is stored and answer has run.
func (b *bare) applied(raftIndex uint64, answer func()) error {
	future := b.in.raft.Apply(nil, 0)
	eventually(b.t, "it is stored", func() bool { return b.in.raft.LastIndex() == raftIndex })
	answer()
	eventually(b.t, "it is committed", func() bool { return b.in.raft.CommitIndex() == raftIndex })
	return future.Error()
}

func TestLibraryShowsEachRoleBeforeItStoresAnything(t *testing.T) {
	b := newBare(t)
	type sight struct {
		state      raft.RaftState
		term, last uint64
	}
	seen := make(chan sight, 8)
	b.in.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if state, ok := o.Data.(raft.RaftState); ok {
			last, _ := b.store.LastIndex()
			seen <- sight{state, b.in.raft.CurrentTerm(), last}
		}
		return false
	}))
	b.in.Campaign()
	b.next()
	b.append(raft.AppendEntriesRequest{Term: 3, PrevLogEntry: 2, PrevLogTerm: 2, Entries: []*raft.Log{{Index: 3, Term: 3}}})
	for _, want := range []sight{{raft.Candidate, 1, 1}, {raft.Leader, 2, 1}, {raft.Follower, 2, 2}} {
		if got := <-seen; got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
}

func TestLibraryVotesForAnUnnamedStrangerAndStoresTheTermOfTheVoteFirst(t *testing.T) {
	b := newBare(t)
	<-b.keys // every start stores the term
	b.append(raft.AppendEntriesRequest{Term: 1, Leader: []byte(member(2).String())})
	header := rpcHeader
	header.Addr = []byte(member(9).String())
	request := &raft.RequestVoteRequest{RPCHeader: header, Term: 2, LastLogIndex: 1, LastLogTerm: 1, LeadershipTransfer: true}
	if response, ok := deliver[raft.RequestVoteResponse](b.in, request); !ok || !response.Granted {
		t.Fatalf("got %+v", response)
	}
	for _, want := range []string{keyTerm, keyVoteTerm, keyVoteFor} {
		if got := <-b.keys; got != want {
			t.Fatalf("it stored %s, want %s", got, want)
		}
	}
}

func TestLibraryCommitsPastWhatMatchedAndKeepsExtensions(t *testing.T) {
	b := newBare(t)
	stale := []*raft.Log{{Index: 2, Term: 1, Extensions: []byte{}}, {Index: 3, Term: 1}}
	b.append(raft.AppendEntriesRequest{Term: 1, PrevLogEntry: 1, PrevLogTerm: 1, Entries: stale})
	b.append(raft.AppendEntriesRequest{Term: 2, PrevLogEntry: 2, PrevLogTerm: 1, LeaderCommitIndex: 3})
	var entry raft.Log
	if must(t, b.store.GetLog(2, &entry)); entry.Extensions == nil || b.in.raft.CommitIndex() != 3 {
		t.Fatalf("it stored %+v and committed %d", entry, b.in.raft.CommitIndex())
	}
}

func TestLibraryChangesMembersOnlyAfterACommitAndFromTheNamedEntry(t *testing.T) {
	b := newBare(t)
	b.in.Campaign()
	a, server := b.next(), serverOf(member(4), raft.Nonvoter)
	if err := b.in.raft.AddNonvoter(server.ID, server.Address, 1, time.Millisecond).Error(); !errors.Is(err, raft.ErrEnqueueTimeout) {
		t.Fatalf("before its no-op is committed: %v", err)
	}
	must(t, b.applied(3, func() { a.match(3) }))
	if b.in.raft.AddNonvoter(server.ID, server.Address, 2, patience).Error() == nil {
		t.Fatal("it took a change to a configuration that it does not have")
	}
	self := serverOf(member(1), raft.Voter)
	b.in.raft.AddVoter(self.ID, self.Address, 1, patience)
	eventually(t, "a change that changes nothing is stored", func() bool { return b.in.raft.LastIndex() == 4 })
}

func TestNumberingLeavesOutBatches(t *testing.T) {
	n := NewNumbering(10)
	for i, raftIndex := range []uint64{10, 14, 15, 90} {
		n.Add(10+uint64(i), raftIndex)
	}
	for raftIndex, want := range map[uint64]uint64{3: 3, 10: 10, 13: 10, 14: 11, 15: 12, 89: 12, 90: 13, 500: 13} {
		if got := n.Index(raftIndex); got != want {
			t.Errorf("entry %d is the library's %d, want %d", raftIndex, got, want)
		}
	}
}

// patience bounds every wait for something that must happen.
const patience = 30 * time.Second

func member(id membership.NodeID) membership.Member {
	return membership.Member{Node: id, Directory: "a"}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
