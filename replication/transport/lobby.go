package transport

import (
	"net"
	"slices"
	"sync"
)

// maxStrangers bounds the callers that have yet to show that they are nodes.
const maxStrangers = 256

// lobby holds those callers, oldest first. A node is through in a few round trips, so a full lobby
// drops its oldest: refusing the newest would let silent callers shut nodes out.
type lobby struct {
	mu      sync.Mutex
	sockets []net.Conn
}

// enter returns the caller that has to make room, or nil.
func (l *lobby) enter(socket net.Conn) (oldest net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.sockets) == maxStrangers {
		oldest = l.sockets[0]
		l.sockets = slices.Delete(l.sockets, 0, 1)
	}
	l.sockets = append(l.sockets, socket)
	return oldest
}

func (l *lobby) leave(socket net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sockets = slices.DeleteFunc(l.sockets, func(s net.Conn) bool { return s == socket })
}
