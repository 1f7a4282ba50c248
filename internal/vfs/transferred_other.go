//go:build !linux

package vfs

import "net"

// Transferred is always 0 here.
func Transferred(*net.TCPConn) (received, sent uint64) { return 0, 0 }

// Unread is always 0 here.
func Unread(*net.TCPConn) int { return 0 }
