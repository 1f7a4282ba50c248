package membership

// PeerState is what a node believes about a member. Its zero value is a member that is down.
type PeerState struct {
	Up       bool
	Full     bool // its disk is down to the floor of free space
	Stopping bool // it is giving its leaderships away
	// Backlogged says that many of its groups wait for their elections, or to be opened.
	Backlogged bool
}

// Peers is a node's failure detector, which also answers for the node itself, and for a witness as for its Host. It
// may be wrong, so only progress depends on it, never safety.
type Peers func(Member) PeerState

// Up reports whether a member answers.
func (p Peers) Up(m Member) bool { return p(m).Up }

// HasRoom reports whether a member is up and can store more.
func (p Peers) HasRoom(m Member) bool {
	state := p(m)
	return state.Up && !state.Full
}

// CanLead reports whether a member should be given a leadership.
func (p Peers) CanLead(m Member) bool {
	state := p(m)
	return state == PeerState{Up: true, Backlogged: state.Backlogged}
}
