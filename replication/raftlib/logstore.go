package raftlib

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// Log is a Host's Raft log.
type Log interface {
	// Inspect shows the log as it is now. It must not fail, because hashicorp/raft panics where a read does.
	Inspect(look func(raftlog.View))
	// StoreOwn appends a leader's no-op or, if members is set, a membership.
	StoreOwn(term uint64, members *membership.Membership) error
	// TruncateFrom removes a follower's entries from an index on.
	TruncateFrom(raftIndex uint64) error
}

// logStore is hashicorp/raft's raft.LogStore.
type logStore struct{ in *Instance }

func (s logStore) FirstIndex() (first uint64, _ error) {
	s.in.host.Inspect(func(l raftlog.View) { first = l.Meta[0].Index })
	return first, nil
}

func (s logStore) LastIndex() (last uint64, _ error) {
	s.in.host.Inspect(func(l raftlog.View) { last = l.LastIndex() })
	return last, nil
}

// GetLog gives an entry's index and term, and its content only if it is a membership. Outside the log it gives the term
// of the nearest entry, which keeps hashicorp/raft from sending snapshots: all that it does with such an entry is count it.
func (s logStore) GetLog(raftIndex uint64, entry *raft.Log) error {
	s.in.host.Inspect(func(l raftlog.View) { *entry = entryOf(l.Meta[max(0, l.Meta.Floor(raftIndex))], raftIndex) })
	return nil
}

// entryOf gives the entry at an index, from the last meta entry at or before that.
func entryOf(floor raftlog.MetaEntry, raftIndex uint64) raft.Log {
	entry := raft.Log{Index: raftIndex, Term: floor.Term, Type: raft.LogCommand}
	if floor.Index == raftIndex && floor.Members != nil {
		entry.Type, entry.Data = raft.LogConfiguration, raft.EncodeConfiguration(configurationOf(*floor.Members))
	}
	return entry
}

func (s logStore) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s logStore) StoreLogs(entries []*raft.Log) error {
	if entries[0].Extensions != nil {
		return s.in.store(entries[0].Index)
	}
	for _, entry := range entries {
		var members *membership.Membership
		if entry.Type == raft.LogConfiguration {
			members = new(membershipOf(raft.DecodeConfiguration(entry.Data)))
		}
		if err := s.in.host.StoreOwn(entry.Term, members); err != nil {
			return err
		}
	}
	return nil
}

// DeleteRange is called only for a suffix, since hashicorp/raft takes no snapshots.
func (s logStore) DeleteRange(from, _ uint64) error { return s.in.host.TruncateFrom(from) }

var errNoSnapshots = errors.New("hashicorp/raft takes no snapshots here")

// snapshots shows hashicorp/raft the applied state as if it were a snapshot, so that it replays only the entries after it.
type snapshots struct{ log Log }

func (s snapshots) List() (list []*raft.SnapshotMeta, _ error) {
	s.log.Inspect(func(l raftlog.View) {
		list = []*raft.SnapshotMeta{{
			Version: raft.SnapshotVersionMax, Index: l.Applied.Index, Term: l.Applied.Term,
			Configuration: configurationOf(l.Applied.Members), ConfigurationIndex: l.Applied.MembersIndex,
		}}
	})
	return list, nil
}

func (snapshots) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	return nil, nil, errNoSnapshots
}

func (snapshots) Create(
	raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport,
) (raft.SnapshotSink, error) {
	return nil, errNoSnapshots
}

// noMachine is hashicorp/raft's raft.FSM. It has nothing to do, since the Host applies what it commits.
type noMachine struct{}

func (noMachine) Apply(*raft.Log) any                 { return nil }
func (noMachine) Snapshot() (raft.FSMSnapshot, error) { return nil, errNoSnapshots }
func (noMachine) Restore(io.ReadCloser) error         { return errNoSnapshots }
