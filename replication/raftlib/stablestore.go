package raftlib

import "fmt"

// Votes is where a Host keeps its term and its vote. A Host that has failed to store either neither votes nor appends.
type Votes interface {
	Term() uint64
	SetTerm(term uint64)
	// Vote fails if the vote may not be on disk, since it must then not be granted again.
	Vote() (term uint64, candidate string, err error)
	// SetVote also raises the term to that of the vote.
	SetVote(term uint64, candidate string) error
}

// hashicorp/raft's keys.
const (
	keyTerm     = "CurrentTerm"
	keyVoteTerm = "LastVoteTerm"
	keyVoteFor  = "LastVoteCand"
)

// stableStore is hashicorp/raft's raft.StableStore. Once a request has been delivered, only its main loop uses it.
type stableStore struct {
	votes    Votes
	voteTerm uint64
	// voteFollows says that the next term comes with a vote, so that the two can share one write.
	voteFollows bool
	voted       chan struct{} // closed once the Instance's one vote is stored
}

func (s *stableStore) SetUint64(key []byte, value uint64) error {
	switch string(key) {
	case keyVoteTerm:
		// It is stored with the candidate. Stored alone, it would give the last candidate a vote in the new term.
		s.voteTerm = value
	case keyTerm:
		if s.votes.Term() < value && !s.voteFollows {
			s.votes.SetTerm(value) // hashicorp/raft would panic on an error
		}
		s.voteFollows = false
	default:
		return unknownKey(key)
	}
	return nil
}

func (s *stableStore) Set(key, value []byte) error {
	if string(key) != keyVoteFor {
		return unknownKey(key)
	}
	err := s.votes.SetVote(s.voteTerm, string(value))
	if err == nil {
		close(s.voted)
	}
	return err
}

func (s *stableStore) GetUint64(key []byte) (uint64, error) {
	switch string(key) {
	case keyTerm:
		return s.votes.Term(), nil
	case keyVoteTerm:
		term, _, err := s.votes.Vote()
		return term, err
	}
	return 0, unknownKey(key)
}

func (s *stableStore) Get(key []byte) ([]byte, error) {
	if string(key) != keyVoteFor {
		return nil, unknownKey(key)
	}
	_, candidate, err := s.votes.Vote()
	return append([]byte(nil), candidate...), err
}

func unknownKey(key []byte) error { return fmt.Errorf("unknown Raft key %q", key) }
