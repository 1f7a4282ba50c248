// Package witnesses runs a node's witnesses. It stores what package witness decides, and answers only once that is on
// disk. A witness has no goroutine or timer. All methods may run concurrently.
package witnesses

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"millrace/internal/sealed"
	"millrace/replication/internal/remote"
	"millrace/replication/statedb"
	"millrace/replication/transport"
	"millrace/replication/volume"
	"millrace/replication/wire"
	"millrace/replication/witness"
)

var errNoWitness = errors.New("the node has no such witness")

// Set is the witnesses that run on a node.
type Set struct {
	db      *statedb.DB
	remote  *remote.Client
	mu      sync.RWMutex
	byGroup map[string]*storedWitness
}

type storedWitness struct {
	state   atomic.Pointer[witness.State] // as it is on disk
	writeMu sync.Mutex                    // is held from a decision until it is stored
	removed bool                          // guarded by writeMu
}

// NewSet gives an empty set.
func NewSet(db *statedb.DB, client *remote.Client) *Set {
	return &Set{db: db, remote: client, byGroup: map[string]*storedWitness{}}
}

// get returns nil for a group whose witness does not run here.
func (s *Set) get(group string) *storedWitness {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byGroup[group]
}

// State is the stored state of a group's witness, or zero if that does not run here.
func (s *Set) State(group string) witness.State {
	if w := s.get(group); w != nil {
		return *w.state.Load()
	}
	return witness.State{}
}

// Each visits the stored state of every witness. visit must not call the Set.
func (s *Set) Each(visit func(group string, state witness.State)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for group, w := range s.byGroup {
		visit(group, *w.state.Load())
	}
}

// Open starts the witness of a group, unless it runs.
func (s *Set) Open(group string) error {
	if s.get(group) != nil {
		return nil
	}
	var state witness.State
	data, err := s.db.Get(statedb.WitnessKey(group))
	if err == nil && data != nil {
		state, err = sealed.Decode[witness.State](data)
	}
	if err != nil {
		return fmt.Errorf("%w: read the witness's state from %s: %w", volume.ErrStorage, s.db.Path(), statedb.WithHint(err))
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

// Remove stops the witnesses of some groups, and durably deletes their state.
func (s *Set) Remove(groups []string) error {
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
	return s.db.Put(keys).Wait()
}

// update returns once the state that decide gives is on disk.
func (s *Set) update(group string, decide func(witness.State) witness.State) error {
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
	if err := s.db.Put(map[string][]byte{statedb.WitnessKey(group): sealed.Encode(next)}).Wait(); err != nil {
		return err
	}
	w.state.Store(&next)
	return nil
}

// Append answers remote.KindWitnessAppend.
func (s *Set) Append(request transport.Request) ([]byte, error) {
	a, err := wire.DecodeAppendRequest(request.Head)
	if err != nil {
		return nil, err
	}
	var reply wire.AppendReply
	err = s.update(a.Group, func(state witness.State) (next witness.State) {
		next, reply = state.Append(request.From, a, s.announcedTerm(a.Group))
		return next
	})
	return reply.Encode(), err
}

// Vote answers remote.KindWitnessVote and remote.KindWitnessPreVote.
func (s *Set) Vote(request transport.Request) ([]byte, error) {
	var c wire.Call
	if err := json.Unmarshal(request.Head, &c); err != nil {
		return nil, err
	}
	var answer wire.Answer
	err := s.update(c.Group, func(state witness.State) (next witness.State) {
		if request.Kind == remote.KindWitnessPreVote {
			next, answer = state, state.PreVote(c, s.announcedTerm(c.Group))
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

func (s *Set) announcedTerm(group string) uint64 {
	_, announced := s.remote.Mesh.Leader(group)
	return announced.Term
}
