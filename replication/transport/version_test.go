package transport

import (
	"errors"
	"testing"

	"millrace/internal/vfs"
	"millrace/replication/membership"
)

func TestNodeBehindTheClustersVersionIsCutOffBothWays(t *testing.T) {
	newer := open(t, 1, "c", func(o *Options) { o.Versions = membership.Versions{Oldest: 2, Newest: 3} })
	older := open(t, 2, "c", func(o *Options) { o.Versions = membership.Versions{Oldest: 1, Newest: 2} })
	newer.Meet(Hello{Member: older.options.Self, Address: older.options.Address})
	eventually(t, "each sees the other", func() bool { return newer.Peer(2).Up && older.Peer(1).Up })

	newer.RequireVersion(3)
	for _, way := range [][2]*node{{newer, older}, {older, newer}} {
		if _, err := way[0].Call(nil, way[1].options.Self, Control, kindEcho, nil, vfs.Range{}); err == nil {
			t.Errorf("%v has reached %v", way[0].options.Self, way[1].options.Self)
		}
	}
	_, err := older.Greet(t.Context(), newer.options.Address, 1)
	if refusal, _ := errors.AsType[*Refusal](err); refusal == nil || refusal.Reason != Incompatible {
		t.Errorf("a new connection got %v", err)
	}
}
