package rig

import (
	"net"
	"runtime"
	"testing"
)

func TestAnAddressStaysReservedWhileNothingListens(t *testing.T) {
	addrs, err := FreeAddrs(1)
	if err != nil {
		t.Fatal(err)
	}
	runtime.GC() // which closes a socket that nothing refers to
	other, err := net.ListenPacket("udp", addrs[0])
	if err == nil {
		t.Error("another process could reserve it too", other.Close())
	}
	listener, err := net.Listen("tcp", addrs[0])
	if err != nil {
		t.Fatalf("a broker cannot listen on it: %v", err)
	}
	_ = listener.Close()
}
