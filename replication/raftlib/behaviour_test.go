package raftlib

import (
	"reflect"
	"testing"

	"millrace/replication/membership"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"
)

// These tests run hashicorp/raft alone, and fail if it changes a behaviour on which the package depends.

// bare is hashicorp/raft for member 1 of three, whose peers grant every vote.
type bare struct {
	transport
	t     *testing.T
	store *raft.InmemStore
	keys  chan string // of the stable store, as they are written
}

func (*bare) RequestVote(_ raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	response.Term, response.Granted = request.Term, true
	return nil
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
	b := &bare{transport{e}, t, raft.NewInmemStore(), make(chan string, 64)}
	config, kept := raftConfig(member(1), zerolog.Nop()), raft.NewInmemSnapshotStore()
	must(t, raft.BootstrapCluster(config, b.store, b.store, kept, b,
		configurationOf(membership.Membership{Voters: []membership.Member{member(1), member(2), member(3)}})))
	var err error
	e.raft, err = raft.NewRaft(config, &raft.MockFSM{}, b.store, keyRecorder{b.store, b.keys}, kept, b)
	must(t, err)
	t.Cleanup(func() {
		close(e.stopping)
		must(t, e.raft.Shutdown().Error())
	})
	return b
}

func (b *bare) append(request raft.AppendEntriesRequest) {
	b.t.Helper()
	request.RPCHeader = rpcHeader
	if response, ok := deliver[raft.AppendEntriesResponse](b.in, &request); !ok || !response.Success {
		b.t.Fatalf("got %+v", response)
	}
}

func TestRaftShowsEachRoleBeforeItStoresAnything(t *testing.T) {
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
	<-b.in.raft.LeaderCh()
	b.append(raft.AppendEntriesRequest{Term: 3, PrevLogEntry: 2, PrevLogTerm: 2, Entries: []*raft.Log{{Index: 3, Term: 3}}})
	for _, want := range []sight{{raft.Candidate, 1, 1}, {raft.Leader, 2, 1}, {raft.Follower, 2, 2}} {
		if got := <-seen; got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
}

func TestRaftVotesForAnUnnamedStrangerAndStoresTheTermOfTheVoteFirst(t *testing.T) {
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

func TestRaftCommitsPastWhatMatchedAndKeepsExtensions(t *testing.T) {
	b := newBare(t)
	stale := []*raft.Log{{Index: 2, Term: 1, Extensions: []byte{}}, {Index: 3, Term: 1}}
	b.append(raft.AppendEntriesRequest{Term: 1, PrevLogEntry: 1, PrevLogTerm: 1, Entries: stale})
	b.append(raft.AppendEntriesRequest{Term: 2, PrevLogEntry: 2, PrevLogTerm: 1, LeaderCommitIndex: 3})
	var entry raft.Log
	must(t, b.store.GetLog(2, &entry))
	if entry.Extensions == nil || b.in.raft.CommitIndex() != 3 {
		t.Fatalf("it stored %+v and committed %d", entry, b.in.raft.CommitIndex())
	}
}

func TestRaftStoresTheVoteOfACandidateAfterItsTerm(t *testing.T) {
	b := newBare(t)
	<-b.keys // every start stores the term
	b.in.Campaign()
	for _, want := range []string{keyTerm, keyVoteTerm, keyVoteFor} {
		if got := <-b.keys; got != want {
			t.Fatalf("it stored %s, want %s", got, want)
		}
	}
}

func TestChangeMembers(t *testing.T) {
	group := func(voters int, ids ...membership.NodeID) (m membership.Membership) {
		for i, id := range ids {
			if i < voters {
				m.Voters = append(m.Voters, member(id))
			} else {
				m.Learners = append(m.Learners, member(id))
			}
		}
		return m
	}
	for _, c := range []struct {
		before, after membership.Membership
		kind          membership.ChangeKind
		node          membership.NodeID
	}{
		{group(1, 1), group(1, 1, 2), membership.AddLearner, 2},
		{group(2, 1, 2, 3), group(3, 1, 2, 3), membership.AddVoter, 3},
		{group(3, 2, 1, 3), group(3, 2, 1, 3), membership.AddVoter, 1},
		{group(3, 1, 2, 3, 4), group(2, 1, 3, 4), membership.Remove, 2},
		{group(3, 1, 2, 3), group(2, 1, 3, 2), membership.Demote, 2},
	} {
		got, err := ChangeMembers(member(1), c.before, membership.Change{Kind: c.kind, Member: member(c.node)})
		if err != nil || !reflect.DeepEqual(got, c.after) {
			t.Errorf("%v became %v, %v; want %v", c.before, got, err, c.after)
		}
	}
	if _, err := ChangeMembers(member(1), group(1, 1), membership.Change{Kind: membership.Remove, Member: member(1)}); err == nil {
		t.Error("the last voter was removed")
	}
}

func member(id membership.NodeID) membership.Member {
	return membership.Member{Node: id, Directory: "a"}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
