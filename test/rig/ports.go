package rig

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// Ports come from below the kernel's ephemeral range, so that no client socket takes one while
// its broker restarts.
const firstPort, portCount = 10000, 22000

// reservations holds a UDP socket on each address that was handed out, until this process ends. That keeps
// the address from going to a second broker, of this process or another, while the first is not running.
var reservations sync.Map

// FreeAddrs returns n loopback addresses on which nothing listens, and which no other user of the rig has.
func FreeAddrs(n int) ([]string, error) {
	var addrs []string
	for range 1000 {
		addr := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(portCount))
		reservation, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		reservations.Store(addr, reservation)
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			continue
		}
		defer func() { _ = listener.Close() }()
		addrs = append(addrs, addr)
		if len(addrs) == n {
			return addrs, nil
		}
	}
	return nil, errors.New("no free loopback port")
}
