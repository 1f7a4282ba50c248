package replication

import "fmt"

// The library's keys.
const (
	keyTerm     = "CurrentTerm"
	keyVoteTerm = "LastVoteTerm"
	keyVoteFor  = "LastVoteCand"
)

// stableStore keeps a replica's term and vote. Only the library's main loop uses it.
type stableStore struct {
	r        *Replica
	voteTerm uint64
}

func (s *stableStore) SetUint64(key []byte, value uint64) error {
	switch string(key) {
	case keyVoteTerm:
		// It is stored with the candidate. Alone it would renew the vote for the last one.
		s.voteTerm = value
	case keyTerm:
		if current, _ := s.GetUint64(key); current != value {
			// The library panics on an error. A replica that has failed neither votes nor stores.
			_ = s.save(func() { s.r.mu.Term = value })
		}
	default:
		return unknownKey(key)
	}
	return nil
}

func (s *stableStore) Set(key, value []byte) error {
	if string(key) != keyVoteFor {
		return unknownKey(key)
	}
	return s.save(func() { s.r.mu.VoteTerm, s.r.mu.VoteFor = s.voteTerm, string(value) })
}

// save lets a group's only member store its term and its vote with its no-op, which is the first that
// anyone hears of them. That is a third of the writes when a node starts.
func (s *stableStore) save(changeLocked func()) error {
	r := s.r
	r.mu.Lock()
	members := r.membersLocked()
	if !r.mu.candidacy.standing.IsZero() && members.onlyVoter(r.node.self) && members.single() {
		defer r.mu.Unlock()
		changeLocked()
		return r.mu.trouble
	}
	r.mu.Unlock()
	return r.save(changeLocked)
}

func (s *stableStore) GetUint64(key []byte) (uint64, error) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	switch string(key) {
	case keyTerm:
		return s.r.mu.Term, nil
	case keyVoteTerm:
		// A vote that may not be on disk must not be granted again.
		return s.r.mu.VoteTerm, s.r.mu.trouble
	}
	return 0, unknownKey(key)
}

func (s *stableStore) Get(key []byte) ([]byte, error) {
	if string(key) != keyVoteFor {
		return nil, unknownKey(key)
	}
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	return append([]byte(nil), s.r.mu.VoteFor...), nil
}

func unknownKey(key []byte) error { return fmt.Errorf("unknown Raft key %q", key) }
