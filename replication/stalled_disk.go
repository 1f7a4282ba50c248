package replication

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"millrace/replication/membership"
	"millrace/replication/stall"
	"millrace/replication/transport"
)

var (
	// ErrStalled refuses a change to the cluster's metadata, which this node could not store. Another node may take it.
	ErrStalled = errors.New("this node's disk is hung or very slow")

	// ErrHung refuses what would wait for a hung disk. It is worth trying again.
	ErrHung = fmt.Errorf("%w: the partition's disk is hung", ErrStorage)
)

const (
	withdrawals = transport.Withdrawn | transport.PartlyWithdrawn
	// giveWayInterval is for what changes with no word from a disk: a peer's health, or a campaign that ends late.
	giveWayInterval = time.Second
	// parallelGiveWays keeps a replica whose lock is held across a hung read from holding up the rest.
	parallelGiveWays = 8
)

// stalls is how a node acts on its own stalled disks, and on its peers'. None of it touches a disk, or takes a
// replica's locks other than mu.
type stalls struct {
	n              *Node
	withdrawnPeers atomic.Int32
	comparing      sync.Mutex   // is held from reading the peers' flags until the monitors have them
	gaveWayAt      atomic.Int64 // when a leader last stepped down, in Unix milliseconds
}

// follow runs for each data directory that has a monitor.
func (s *stalls) follow(v *dataDir) {
	saidKept := false
	for {
		var again <-chan time.Time
		if v.Monitor.State().Withdrawn {
			again = time.After(giveWayInterval)
		}
		changed := false
		select {
		case <-v.Monitor.Changed():
			changed = true
		case <-again:
		case <-s.n.ctx.Done():
			return
		}
		s.announce()
		if changed {
			s.interrupt()
		}
		kept := s.giveWay(v, changed)
		if kept > 0 && !saidKept {
			s.n.workers.Go(func() { // the server's output may go to the same disk
				s.n.logger.Warn().Str("dataDir", v.Path).Int("groups", kept).
					Msg("keeping the leaderships that no majority of nodes with sound disks can take over")
			})
		}
		saidKept = v.Monitor.State().Stalled && (saidKept || kept > 0)
	}
}

func (s *stalls) worst() (state stall.State) {
	for _, v := range s.n.volumes {
		state = state.With(v.Monitor.State())
	}
	return state
}

func (s *stalls) announce() {
	s.n.mu.Lock() // or another directory's older verdict could be announced last
	defer s.n.mu.Unlock()
	all, whole := s.worst(), s.n.Monitor.State().Withdrawn
	s.n.mesh.SetFlag(transport.Stalled, all.Stalled)
	s.n.mesh.SetFlag(transport.Answering, all.Answering)
	s.n.mesh.SetFlag(transport.Withdrawn, whole)
	s.n.mesh.SetFlag(transport.PartlyWithdrawn, all.Withdrawn && !whole)
}

// giveWay does not leave stepping down to the replicas' checks, since one may be waiting for the disk. It returns how
// many go on leading from a withdrawn disk.
func (s *stalls) giveWay(v *dataDir, changed bool) int {
	replicas := s.n.replicasOn(v)
	if v == s.n.dataDir {
		replicas = s.n.replicas()
	}
	var kept atomic.Int64
	_ = each(replicas, parallelGiveWays, func(r *Replica) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		switch l := r.mu.leader; {
		case l == nil:
			if changed && !r.factsLocked().HasLeader() {
				r.scheduleCheckLocked(0)
			}
		case l.MustGiveWay(r.factsLocked()):
			s.gaveWayAt.Store(time.Now().UnixMilli())
			r.stepDownLocked()
		case r.Disk().Withdrawn && r.Disk().Failing:
			kept.Add(1)
		}
		return nil
	})
	return int(kept.Load())
}

// peerChanged comes before the replicas hear of the change.
func (s *stalls) peerChanged(before, after transport.PeerState) {
	raised, lowered := after.Flags&^before.Flags, before.Flags&^after.Flags
	if raised&transport.Withdrawn != 0 {
		s.withdrawnPeers.Add(1)
	} else if lowered&transport.Withdrawn != 0 {
		s.withdrawnPeers.Add(-1)
	}
	s.compare(raised&transport.Stalled != 0)
	s.interrupt()
}

// compare tells the monitors about the peers' disks.
func (s *stalls) compare(newStall bool) {
	s.comparing.Lock()
	defer s.comparing.Unlock()
	withdrawn := false
	for _, peer := range s.n.mesh.Peers() {
		withdrawn = withdrawn || peer.Up && peer.Flags&withdrawals != 0
	}
	for _, v := range s.n.volumes {
		v.Monitor.SetPeerWithdrawn(withdrawn)
		if newStall {
			v.Monitor.PeerStalled()
		}
	}
}

// interrupt ends the requests that reached a peer before it withdrew, and wait for its disk. Any change may have made a
// majority that can do without it. A node that is no better waits for the answer.
func (s *stalls) interrupt() {
	own := s.worst()
	for node, peer := range s.n.mesh.Peers() {
		better := !own.Stalled || own.Answering && peer.Flags&transport.Answering == 0
		if better && peer.Flags&withdrawals != 0 {
			s.n.mesh.Interrupt(node)
		}
	}
}

// canDoWithout reports whether a group has a majority with better disks than a peer's.
func (s *stalls) canDoWithout(peer transport.PeerState, members Membership) bool {
	return members.Quorum(s.n.peers.Sound) || peer.Flags&transport.Answering == 0 && members.Quorum(s.n.peers.Answers)
}

// witnessesRefuse reports whether a request to a witness is turned away because it would wait for the disk.
func (s *stalls) witnessesRefuse() bool {
	disk := s.n.Monitor.State()
	return disk.Hung && disk.Withdrawn
}

// Disk is the worse of the replica's own data directory and the one that holds its term and vote.
func (r *Replica) Disk() stall.State {
	return r.volume.Monitor.State().With(r.node.Monitor.State())
}

// peersLocked is the failure detector for the replica's group.
func (r *Replica) peersLocked() membership.Peers {
	if r.node.stalls.withdrawnPeers.Load() == 0 {
		return r.node.peers
	}
	return r.node.peers.Among(r.node.self, r.membersLocked())
}

// StandsAside reports whether the replica has left its group to the others, because its disk has stalled.
func (r *Replica) StandsAside() bool {
	if !r.Disk().Withdrawn {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.leader == nil && r.factsLocked().StandsAside()
}

// refuses reports whether a peer's request is turned away because it would wait for the disk.
func (r *Replica) refuses(kind transport.Kind) bool {
	if !r.StandsAside() {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return kind != kindPreVote && kind != kindVote || r.mu.candidacy.Abstains(time.Now(), r.factsLocked())
}

// AwaitSuccessor holds a producer of a replica that has just given way until it can be told where to go, as a transfer
// does. Some clients wait for seconds once they have heard that there is no leader.
func (r *Replica) AwaitSuccessor(ctx context.Context) {
	if !r.StandsAside() {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, time.UnixMilli(r.node.stalls.gaveWayAt.Load()).Add(transferPause))
	defer cancel()
	_ = r.await(ctx, func() (bool, error) { // the producer is refused either way
		_, announced := r.node.mesh.Leader(r.options.Group)
		return announced.Serving, nil
	})
}

// Stalled reports whether this node's copy of the metadata stands still because of its disk.
func (c *Controller[State, Command]) Stalled() bool {
	return c.replica.Disk().Hung || c.replica.StandsAside()
}
