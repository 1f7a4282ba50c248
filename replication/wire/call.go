package wire

import (
	"encoding/json"

	"millrace/protocol/batch"
	"millrace/replication/raftlog"
)

// Call is a request, other than an append, to a group's replica on another node.
type Call struct {
	Group  string          `json:"group"`
	Term   uint64          `json:"term"`
	Last   raftlog.EntryID `json:"last"`
	Offset batch.Offset    `json:"offset,omitempty"`
	Value  json.RawMessage `json:"value,omitempty"`
}

// Answer is the reply to a Call.
type Answer struct {
	Granted bool   `json:"granted"`
	Term    uint64 `json:"term"`
	Suspect bool   `json:"suspect,omitempty"` // the voter is not raftlog.Intact
	// KeptSynced says that a Suspect voter is not raftlog.Damaged. Cluster version 2 never says so.
	KeptSynced bool `json:"keptSynced,omitempty"`
	Witness    bool `json:"witness,omitempty"`
}

// WitnessVote is Vote for a witness. It has kept all that it has stored and nothing else, like a suspect replica.
func WitnessVote(granted bool, term uint64) Answer {
	a := Vote(granted, term, raftlog.Suspect)
	a.Witness = true
	return a
}

// Vote is the Answer to a request for a vote or a pre-vote.
func Vote(granted bool, term uint64, voter raftlog.Integrity) Answer {
	return Answer{Granted: granted, Term: term, Suspect: voter != raftlog.Intact, KeptSynced: voter == raftlog.Suspect}
}

// Integrity is that of the voter who gave the Answer.
func (a Answer) Integrity() raftlog.Integrity {
	switch {
	case !a.Suspect:
		return raftlog.Intact
	case a.KeptSynced:
		return raftlog.Suspect
	}
	return raftlog.Damaged
}
