package transport

import (
	"net"
	"testing"
)

func TestFullLobbyDropsItsOldest(t *testing.T) {
	var l lobby
	sockets := make([]net.TCPConn, maxStrangers+2)
	for i := range maxStrangers + 1 {
		if l.enter(&sockets[i]) != nil {
			t.Fatalf("caller %d displaced another", i)
		}
		l.leave(&sockets[0])
	}
	if l.enter(&sockets[maxStrangers+1]) != &sockets[1] {
		t.Error("the oldest caller stayed")
	}
}
