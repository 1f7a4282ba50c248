package follower

import (
	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// SyncOnly decides whether a replica acknowledges only what it has synced. A leader's own copy counts as its
// acknowledgement. While its stored record says so, a power cut does not make the replica suspect. So the two voters
// that are left of three can both lose power, and elect a leader without the third.
//
// It changes in sync passes, one at a time: BeginPass, a sync of the log, a write of the record, EndPass.
type SyncOnly struct{ active bool }

// NewSyncOnly takes the record with which a replica starts.
func NewSyncOnly(stored raftlog.Record) SyncOnly { return SyncOnly{stored.SyncOnly} }

// WantsSyncOnly reports whether a replica should be sync-only, which it should while every commit needs a sync anyway.
func WantsSyncOnly(members membership.Membership, peers membership.Peers, skipUnreplicatedSync bool) bool {
	if members.ReplicaCount() == 1 {
		return !skipUnreplicatedSync || !members.Unreplicated()
	}
	return members.Count(func(m membership.Member) bool { return !m.Witness && !peers.Up(m) }) > 0
}

// MustSync reports whether an acknowledgement waits for a sync. A damaged replica's does, to end its suspicion.
func (s *SyncOnly) MustSync(integrity raftlog.Integrity) bool {
	return s.active || integrity == raftlog.Damaged
}

// NeedsPass reports whether a sync pass would change anything. recorded is the record's SyncOnly.
func (s *SyncOnly) NeedsPass(wanted, recorded bool, integrity raftlog.Integrity) bool {
	return s.active != wanted || recorded != (wanted && integrity == raftlog.Intact)
}

// BeginPass returns the SyncOnly of the pass's record. The sync that follows covers all earlier acknowledgements.
func (s *SyncOnly) BeginPass(wanted bool, integrity raftlog.Integrity) (record bool) {
	s.active = s.active || wanted
	return wanted && integrity == raftlog.Intact
}

// EndPass lets syncs end only after the write of the record, since the old one may promise them. wanted is as at BeginPass.
func (s *SyncOnly) EndPass(wanted bool) { s.active = wanted }
