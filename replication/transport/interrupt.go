package transport

// Interrupt ends every Call to a node that is in progress, with ErrInterrupted. The node stays up, and later calls
// get new connections, on which no request that waits for the node's disk takes up room.
func (m *Mesh) Interrupt(node NodeID) {
	s := m.session(m.Peer(node).Member)
	if s == nil {
		return
	}
	for _, lane := range []Lane{Live, Bulk, Control} {
		if c := s.lanes[lane].client.Load(); c != nil {
			_ = c.socket.Close() // it may have ended already
		}
	}
}
