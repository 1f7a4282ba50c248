//go:build !linux

package vfs

import "net"

// Transferred shows no progress here.
func Transferred(*net.TCPConn) (received, sent uint64) { return 0, 0 }

// Unread knows of no bytes here.
func Unread(*net.TCPConn) int { return 0 }
