//go:build !linux || portable || race

package vfs

import "net"

// Prompt changes nothing here. The race detector needs the standard calls, by which it learns that a
// read follows a write.
func Prompt(conn net.Conn) net.Conn { return conn }
