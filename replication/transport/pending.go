package transport

import (
	"net"
	"slices"
	"sync"
)

// maxPendingCallers bounds the callers that have yet to show that they are nodes.
const maxPendingCallers = 256

// pendingCallers holds those callers, oldest first. A node is through in a few round trips, so when there are too many
// the oldest is dropped: refusing the newest would let silent callers shut nodes out.
type pendingCallers struct {
	mu      sync.Mutex
	sockets []net.Conn
}

// add adds a caller, and returns the one that has to make room, or nil.
func (l *pendingCallers) add(socket net.Conn) (oldest net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.sockets) == maxPendingCallers {
		oldest = l.sockets[0]
		l.sockets = slices.Delete(l.sockets, 0, 1)
	}
	l.sockets = append(l.sockets, socket)
	return oldest
}

func (l *pendingCallers) remove(socket net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sockets = slices.DeleteFunc(l.sockets, func(s net.Conn) bool { return s == socket })
}
