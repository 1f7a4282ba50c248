package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker/metadata"
	"millrace/replication"
	"millrace/replication/stall"
	"millrace/replication/transport"
	"millrace/replication/volume"
)

// slowStopLimit is how long a stop waits for a disk that is very slow. Service managers are told to allow two minutes.
const slowStopLimit = time.Minute

// ErrStopAbandoned says that Close has given up on a stalled disk, and that the stop goes on when that answers.
var ErrStopAbandoned = errors.New("stopping without a sync")

// diskMonitors has one for each data directory.
type diskMonitors []*volume.Monitor

func (all *diskMonitors) add(dir string, timeout time.Duration, logger zerolog.Logger) *volume.Monitor {
	m := volume.NewMonitor(dir, timeout, logger)
	*all = append(*all, m)
	return m
}

func (all diskMonitors) close() {
	for _, m := range all {
		m.Close()
	}
}

func (all diskMonitors) state() (worst stall.State) {
	for _, m := range all {
		worst = worst.With(m.State())
	}
	return worst
}

// awaitStop gives up on a stop that waits for a stalled disk, and leaves it running. A directory is marked as cleanly
// stopped only after its syncs, so the next start recovers as after a crash.
func (all diskMonitors) awaitStop(stop func() error) error {
	stopped := make(chan error, 1)
	go func() { stopped <- stop() }()
	ticker := time.NewTicker(stallCheckInterval)
	defer ticker.Stop()
	for waited := stallCheckInterval; ; waited += stallCheckInterval {
		select {
		case err := <-stopped:
			return err
		case <-ticker.C:
		}
		for _, m := range all {
			// By the time that it has withdrawn, the disk has had its chance. The other directories get theirs too.
			state := m.State()
			if state.Hung && state.Withdrawn && waited >= 2*closeGrace || state.Failing && waited >= slowStopLimit {
				return fmt.Errorf("%w: the disk of %s is %s; check it; the next start recovers as after a crash",
					ErrStopAbandoned, m.Dir(), volume.Describe(state))
			}
		}
	}
}

// freeConnections closes the connections that were inside a request when a hung disk withdrew, and still are a moment
// later. A system call cannot be cancelled, and a client that loses its connection asks where the leader is. If it
// asked sooner it would be sent back here, and some then wait for seconds. Later requests are refused at once.
func (all diskMonitors) freeConnections(ctx context.Context, conns *connSet) {
	ticker := time.NewTicker(stallCheckInterval)
	defer ticker.Stop()
	var handled []stall.State // in this stall
	var busy []busyConn
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		for _, b := range busy {
			if b.isStuck() {
				b.c.cutOff(&b.c.refused.stalled, "its request may be waiting for a hung disk")
			}
		}
		busy = nil
		switch state := all.state(); {
		case !state.Stalled:
			handled = nil
		case state.Hung && state.Withdrawn && !slices.Contains(handled, state):
			handled, busy = append(handled, state), conns.busy()
		}
	}
}

// busyConn is a connection, and what it was doing at one moment.
type busyConn struct {
	c                  *conn
	handling, replying uint32
}

func (b busyConn) isStuck() bool {
	return b.handling%2 == 1 && b.c.handling.Load() == b.handling || b.replying%2 == 1 && b.c.replying.Load() == b.replying
}

func (s *connSet) busy() (busy []busyConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.mu.sockets {
		if b := (busyConn{c, c.handling.Load(), c.replying.Load()}); b.isStuck() {
			busy = append(busy, b)
		}
	}
	return busy
}

// checkDisks says why clients should go to other nodes. While no node is sound, one that is only slow stays ready: a
// load balancer would otherwise drop them all.
func checkDisks(node *replication.Node) error {
	for _, dir := range node.Directories() {
		if dir.Stall.Hung || dir.Stall.Stalled && hasSoundPeer(node.Mesh()) {
			return fmt.Errorf("the disk of %s is %s", dir.Path, volume.Describe(dir.Stall))
		}
	}
	return nil
}

func hasSoundPeer(mesh *transport.Mesh) bool {
	for _, peer := range mesh.Peers() {
		if peer.Up && peer.Flags&transport.Stalled == 0 {
			return true
		}
	}
	return false
}

// isSound reports whether a node is up, with no stalled disk.
func (b *Broker) isSound(node metadata.NodeID) bool {
	peer := b.node.Mesh().Peer(node)
	return peer.Up && peer.Flags&transport.Stalled == 0
}

// isFenced reports whether clients are told to do without a node that is up, as Kafka's are without a fenced broker.
// Its metadata stands still while the others go on, and it leads nothing.
func (b *Broker) isFenced(node metadata.NodeID) bool {
	mesh := b.node.Mesh()
	flags, controller := mesh.Peer(node).Flags, b.leaderNode(replication.ControllerGroup)
	if flags&transport.Withdrawn == 0 {
		return false
	}
	hungBesideSlow := flags&transport.Answering == 0 && mesh.Peer(controller).Flags&transport.Answering != 0
	if !b.isSound(controller) && !hungBesideSlow {
		return false
	}
	for t := range b.partitions.View().Topics() {
		for _, local := range t.Local {
			if b.leaderNode(local.Group) == node {
				return false
			}
		}
	}
	return true
}

// adminNode is the node that clients are told to send admin requests to. Any takes them, unless its disk has stalled.
func (b *Broker) adminNode() int32 {
	if leader := b.leaderNode(replication.ControllerGroup); b.controller.Stalled() && leader != replication.NoNode {
		return int32(leader)
	}
	return b.config.NodeID
}
