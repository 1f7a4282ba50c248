package raftlib

import (
	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// ChangeMembers has hashicorp/raft make the membership that follows from a leader's change. It does that only as
// a leader, so an Instance is first made to win a mock election. It stores and sends nothing.
func ChangeMembers(self membership.Member, members membership.Membership, change membership.Change) (membership.Membership, error) {
	if !members.IsVoter(self) {
		return members, raft.ErrNotVoter
	}
	host := &wonElection{members: members, leads: make(chan struct{})}
	in, err := Start(self, host, zerolog.Nop())
	if err != nil {
		return members, err
	}
	defer in.Stop()
	in.Campaign()
	<-host.leads
	server := serverOf(change.Member, raft.Voter)
	switch change.Kind {
	case membership.AddLearner:
		err = in.raft.AddNonvoter(server.ID, server.Address, 0, 0).Error()
	case membership.AddVoter:
		err = in.raft.AddVoter(server.ID, server.Address, 0, 0).Error()
	case membership.Demote:
		err = in.raft.DemoteVoter(server.ID, 0, 0).Error()
	case membership.Remove:
		err = in.raft.RemoveServer(server.ID, 0, 0).Error()
	}
	return host.next, err
}

// wonElection is a Host whose voters all grant their votes, and whose log has only a membership.
type wonElection struct {
	members membership.Membership
	leads   chan struct{} // closed at the no-op
	next    membership.Membership
}

func (w *wonElection) Inspect(look func(raftlog.View)) {
	applied := &raftlog.Applied{Index: 1, Members: w.members, MembersIndex: 1}
	look(raftlog.View{Meta: raftlog.MetaEntries{{Index: 1}}, Applied: applied})
}

func (w *wonElection) StoreOwn(_ uint64, members *membership.Membership) error {
	if members == nil {
		close(w.leads)
	} else {
		w.next = *members
	}
	return nil
}

func (*wonElection) RequestVote(_ *Instance, _ membership.Member, term uint64, _ raftlog.EntryID) (uint64, bool) {
	return term, true
}

func (*wonElection) RoleChanged(Role)              {}
func (*wonElection) TruncateFrom(uint64) error     { return nil }
func (*wonElection) Term() uint64                  { return 0 }
func (*wonElection) SetTerm(uint64)                {}
func (*wonElection) Vote() (uint64, string, error) { return 0, "", nil }
func (*wonElection) SetVote(uint64, string) error  { return nil }
