package membership

// PeerState is what a node believes about a member. Its zero value is a member that is down.
type PeerState struct {
	Up       bool
	Full     bool // its disk is down to the floor of free space
	Stopping bool // it is giving its leaderships away
	// Backlogged says that many of its groups wait for their elections, or to be opened.
	Backlogged bool
	// Stalled says that one of its disks is hung or very slow. Withdrawn adds that all its replicas need that disk, and
	// have left the groups that can do without them.
	Stalled, Withdrawn bool
	// Answering says that its stalled disks are slow, and none is hung.
	Answering bool
}

// Peers is a node's failure detector. It also answers for the node itself, and for a witness as for its Host. It
// may be wrong, so only progress depends on it, never safety.
type Peers func(Member) PeerState

// Up reports whether a member is alive.
func (p Peers) Up(m Member) bool { return p(m).Up }

// HasRoom reports whether a member is up and can store more.
func (p Peers) HasRoom(m Member) bool {
	state := p(m)
	return state.Up && !state.Full
}

// Healthy reports whether a member is up, with no stalled disk.
func (p Peers) Healthy(m Member) bool {
	state := p(m)
	return state.Up && !state.Stalled
}

// Answers reports whether a member is up, with no disk that is worse than slow.
func (p Peers) Answers(m Member) bool {
	state := p(m)
	return state.Up && (!state.Stalled || state.Answering)
}

// Among is the detector as one member of a group uses it. Another member that has withdrawn counts as down while a
// majority of the voters is healthy. If the majority needs slow disks too, it counts as down only if its own is hung.
func (p Peers) Among(self Member, members Membership) Peers {
	if !members.Quorum(p.Answers) {
		return p
	}
	needsSlow := !members.Quorum(p.Healthy)
	return func(m Member) PeerState {
		if state := p(m); !state.Withdrawn || needsSlow && state.Answering || m.Node == self.Node {
			return state
		}
		return PeerState{}
	}
}

// CanLead reports whether a member should be given a leadership.
func (p Peers) CanLead(m Member) bool {
	state := p(m)
	return state == PeerState{Up: true, Backlogged: state.Backlogged}
}
