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

// handedOut keeps an address from going to a second broker while the first is not running.
var handedOut sync.Map

// FreeAddrs returns n loopback addresses on which nothing listens, and never the same one twice.
func FreeAddrs(n int) ([]string, error) {
	var addrs []string
	for range 1000 {
		addr := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(portCount))
		if _, taken := handedOut.LoadOrStore(addr, true); taken {
			continue
		}
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			continue
		}
		defer func() { _ = listener.Close() }()
		if addrs = append(addrs, addr); len(addrs) == n {
			return addrs, nil
		}
	}
	return nil, errors.New("no free loopback port")
}
