package replication

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"millrace/internal/sealed"
	"millrace/replication/statedb"
	"millrace/replication/transport"
	"millrace/replication/wire"
	"millrace/replication/witness"
)

var errNoWitness = errors.New("the node has no such witness")

// OpenWitness starts this node's witness of a group, unless it runs. It writes nothing until the group's leader has
// added it. The node may have a replica of the same group, which is another member.
func (n *Node) OpenWitness(group string) error { return n.witnesses.open(group) }

// RemoveWitnesses stops and durably deletes this node's witnesses of some groups. Each must have left its group's
// committed membership, unless the group is deleted.
func (n *Node) RemoveWitnesses(groups []string) error { return n.witnesses.remove(groups) }

// WitnessReports describes the witnesses that run here and vote, as far as Report.WouldWin needs.
func (n *Node) WitnessReports() (reports []Report) {
	n.witnesses.mu.RLock()
	defer n.witnesses.mu.RUnlock()
	for group, w := range n.witnesses.byGroup {
		if state := w.state.Load(); state.Initialized() {
			reports = append(reports, Report{
				Group: group, Member: n.self.AsWitness(), Term: state.Term, LastTerm: state.Last.Term, LastIndex: state.Last.Index,
			})
		}
	}
	return reports
}

// witnessSet is the witnesses that run on a node. They have no goroutine or timer.
type witnessSet struct {
	store   *statedb.DB
	mu      sync.RWMutex
	byGroup map[string]*storedWitness
}

type storedWitness struct {
	state   atomic.Pointer[witness.State] // as it is on disk
	writeMu sync.Mutex                    // is held from a decision until it is stored
	removed bool                          // guarded by writeMu
}

// get returns nil for a group whose witness does not run here.
func (s *witnessSet) get(group string) *storedWitness {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byGroup[group]
}

func (s *witnessSet) open(group string) error {
	if s.get(group) != nil {
		return nil
	}
	var state witness.State
	data, err := s.store.Get(statedb.WitnessKey(group))
	if err == nil && data != nil {
		state, err = sealed.Decode[witness.State](data)
	}
	if err != nil {
		return fmt.Errorf("%w: read the witness's state from %s: %w; %s", ErrStorage, s.store.Path(), err, statedb.Hint(err))
	}
	w := new(storedWitness)
	w.state.Store(&state)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byGroup[group] == nil {
		s.byGroup[group] = w
	}
	return nil
}

func (s *witnessSet) remove(groups []string) error {
	keys := map[string][]byte{}
	for _, group := range groups {
		s.mu.Lock()
		w := s.byGroup[group]
		delete(s.byGroup, group)
		s.mu.Unlock()
		if w != nil {
			w.writeMu.Lock()
			w.removed = true
			w.writeMu.Unlock()
		}
		keys[statedb.WitnessKey(group)] = nil
	}
	return s.store.Put(keys).Wait()
}

// update returns once the state that decide gives is on disk.
func (s *witnessSet) update(group string, decide func(witness.State) witness.State) error {
	w := s.get(group)
	if w == nil {
		return errNoWitness
	}
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	if w.removed {
		return errNoWitness
	}
	state := *w.state.Load()
	next := decide(state)
	if next == state {
		return nil
	}
	if err := s.store.Put(map[string][]byte{statedb.WitnessKey(group): sealed.Encode(next)}).Wait(); err != nil {
		return err
	}
	w.state.Store(&next)
	return nil
}

// witnessHandler is a node's witnesses as its peers see them.
type witnessHandler struct {
	witnesses *witnessSet
	mesh      *transport.Mesh
}

func (h witnessHandler) append(request transport.Request) ([]byte, error) {
	a, err := wire.DecodeAppendRequest(request.Head)
	if err != nil {
		return nil, err
	}
	var reply wire.AppendReply
	err = h.witnesses.update(a.Group, func(state witness.State) (next witness.State) {
		next, reply = state.Append(request.From, a, h.announcedTerm(a.Group))
		return next
	})
	return reply.Encode(), err
}

func (h witnessHandler) vote(request transport.Request) ([]byte, error) {
	var c wire.Call
	if err := json.Unmarshal(request.Head, &c); err != nil {
		return nil, err
	}
	var answer wire.Answer
	err := h.witnesses.update(c.Group, func(state witness.State) (next witness.State) {
		if request.Kind == kindWitnessPreVote {
			next, answer = state, state.PreVote(c, h.announcedTerm(c.Group))
		} else {
			next, answer = state.Vote(request.From, c)
		}
		return next
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer)
}

func (h witnessHandler) announcedTerm(group string) uint64 {
	_, announced := h.mesh.Leader(group)
	return announced.Term
}
