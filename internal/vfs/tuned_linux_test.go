//go:build !portable

package vfs

import (
	"errors"
	"net"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// noCopies is a socket that refuses bytes from the process's memory, unless they go by its descriptor.
type noCopies struct{ *net.TCPConn }

func (noCopies) Write([]byte) (int, error) { return 0, errors.New("the range was copied") }

func TestSendCopiesNothingToASocket(t *testing.T) {
	ours, theirs := connected(t)
	got, err := deliver(noCopies{ours}, theirs, []byte("head "), Range{File: fileWith(t, []byte("the range")), Position: 4, Length: 5})
	if err != nil || string(got) != "head range" {
		t.Errorf("got %q, %v", got, err)
	}
}

// The kernel holds bytes sent with MSG_MORE for 200 ms if no more follow.
func TestSendLeavesNothingCorked(t *testing.T) {
	f := fileWith(t, []byte("range"))
	for _, length := range []int64{0, 5} {
		ours, _ := connected(t)
		check(Send(ours, []byte("head"), Range{File: f, Length: length}))
		check(must(ours.SyscallConn()).Control(func(fd uintptr) {
			if unsent := must(unix.IoctlGetInt(int(fd), unix.SIOCOUTQNSD)); unsent > 0 {
				t.Errorf("a range of %d bytes: %d bytes are held back", length, unsent)
			}
		}))
	}
}

func TestPeerClosedSeesPastUnreadInput(t *testing.T) {
	ours, theirs := connected(t)
	must(theirs.Write([]byte("request")))
	check(theirs.Close())
	await(ours, unix.POLLRDHUP)
	if !PeerClosed(ours) {
		t.Error("got false")
	}
}

func TestCacheIDNamesTheFile(t *testing.T) {
	dir := t.TempDir()
	if id := CacheID(filepath.Join(dir, "missing")); id != "" {
		t.Errorf("a missing path has id %q", id)
	}
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_MNT_ID_UNIQUE, &stat); err != nil || stat.Mask&unix.STATX_MNT_ID_UNIQUE == 0 {
		t.Skip("unique mount ids need Linux 6.8")
	}
	id, sibling, elsewhere := CacheID(dir), CacheID(t.TempDir()), CacheID("/proc")
	if id == "" || id != CacheID(dir) || id == sibling || id == elsewhere {
		t.Errorf("got %q, %q on the same mount and %q on another", id, sibling, elsewhere)
	}
}
