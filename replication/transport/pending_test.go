package transport

import (
	"net"
	"testing"
)

func TestTooManyPendingCallersDropTheOldest(t *testing.T) {
	var l pendingCallers
	sockets := make([]net.TCPConn, maxPendingCallers+2)
	for i := range maxPendingCallers + 1 {
		if l.add(&sockets[i]) != nil {
			t.Fatalf("caller %d displaced another", i)
		}
		l.remove(&sockets[0])
	}
	if l.add(&sockets[maxPendingCallers+1]) != &sockets[1] {
		t.Error("the oldest caller stayed")
	}
}
