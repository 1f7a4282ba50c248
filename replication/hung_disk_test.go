package replication

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/replication/internal/remote"
	"millrace/replication/stall"
	"millrace/replication/transport"
	"millrace/replication/volume"
	"millrace/replication/wire"
)

func monitor(t *testing.T, dir string) *volume.Monitor {
	m := volume.NewMonitor(dir, stall.TicksPerTimeout*time.Millisecond, zerolog.Nop())
	t.Cleanup(m.Close)
	return m
}

// hangingCall is a call in a directory that lasts until release.
func hangingCall(t *testing.T, dir string) (call, release func()) {
	released := make(chan struct{})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return func() {
		_ = vfs.Transact(filepath.Join(dir, "file"), func() error {
			<-released
			return nil
		})
	}, release
}

func TestAHungNodesWitnessRefusesEveryRequest(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := openNode(t, dir, loneMember, func(o *NodeOptions) { o.Monitor = monitor(t, dir) })
	must(t, n.OpenWitness(testGroup))
	hang, _ := hangingCall(t, dir)
	go hang()
	eventually(t, "the disk is hung for good", func() bool { return n.options.Monitor.State().Unresponsive })
	for _, kind := range []transport.Kind{remote.KindWitnessPreVote, remote.KindWitnessVote} {
		_, err := n.handler.Serve(t.Context(), transport.Request{Kind: kind})
		wantError(t, err, ErrStalled)
	}
	request := wire.AppendRequest{Group: testGroup, Term: 1}
	reply, err := n.handler.Serve(t.Context(), transport.Request{Kind: remote.KindWitnessAppend, From: member(2), Head: request.Encode()})
	must(t, err)
	if string(reply) != string(wire.AppendReply{Result: wire.Unavailable}.Encode()) {
		t.Errorf("an append is answered with %x", reply)
	}
}

func TestAHungDirectoryHoldsUpOnlyItsOwnReplicas(t *testing.T) {
	t.Parallel()
	second := t.TempDir()
	n := openNode(t, t.TempDir(), loneMember, func(o *NodeOptions) {
		o.More = []volume.Directory{{Path: second, ID: "second", Monitor: monitor(t, second)}}
	})
	write(t, lead(t, n), "a")
	hang, release := hangingCall(t, second)
	undone := make(chan struct{})
	wantError(t, n.volumes.UnlessHung(n.volumes.All[1], "other", hang, func() { close(undone) }), ErrHung)

	options := testOptions(loneMember)
	options.Group = "other"
	_, err := n.OpenReplica(options)
	wantError(t, err, ErrHung) // or two calls could work on one log
	wantError(t, n.RemoveReplicas([]string{"other"}), ErrHung)
	options.Group = "new"
	r, err := n.OpenReplica(options)
	must(t, err)
	if r.Dir() == second {
		t.Error("a new replica is on the hung disk")
	}
	_ = n.RemoveReplicas([]string{testGroup}) // it may have to be tried again
	if _, err := os.Stat(n.volumes.Own().ReplicaDir(testGroup)); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a deleted replica's files on the healthy disk give %v", err)
	}

	release()
	<-undone
	eventually(t, "the removals end", func() bool { return n.RemoveReplicas([]string{testGroup, "other"}) == nil })
}
