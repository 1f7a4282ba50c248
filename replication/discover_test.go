package replication

import (
	"context"
	"net"
	"testing"
	"time"
)

func TestANodeThatIsStillOpeningItsDataCreatesNoCluster(t *testing.T) {
	t.Parallel()
	peers, listeners := map[NodeID]string{}, map[NodeID]net.Listener{}
	for id := NodeID(1); id <= 2; id++ {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		peers[id], listeners[id] = listener.Addr().String(), listener
	}
	nodes := map[NodeID]*Node{}
	for id, listener := range listeners {
		n, err := OpenNode(NodeOptions{
			Dir: t.TempDir(), Self: Member{Node: id, Directory: "d"}, SyncInterval: time.Hour, RetentionCheckInterval: time.Hour,
			Peering: Peering{Listener: listener, Address: peers[id], Peers: peers, Timeout: time.Minute},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer n.Close()
		nodes[id] = n
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if origin, err := nodes[1].Finder().Discover(ctx, "", func(error) { cancel() }); err == nil {
		t.Errorf("node 1 created %+v with a node that has not said that it is empty", origin)
	}
}
