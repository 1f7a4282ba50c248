package replication

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/replication/internal/remote"
	"millrace/replication/transport"
	"millrace/replication/volume"
)

const (
	withdrawnFlags = transport.Withdrawn | transport.PartlyWithdrawn
	// stepDownInterval is for what changes with no word from the disk: a peer's health, or a campaign that ends late.
	stepDownInterval = time.Second
	// parallelStepDowns keeps a replica whose lock is held across a hung read from holding up the rest.
	parallelStepDowns = 8
)

// stallWatch is how a node acts on its own stalled disks, and on its peers'. Package stall says when a disk is stalled
// or withdrawn. Nothing here touches a disk, or takes a replica's locks other than Mu.
type stallWatch struct {
	volumes  *volume.Set
	remote   *remote.Client
	replicas *replicaSet
	logger   zerolog.Logger

	announceMu    sync.Mutex   // keeps one directory's older state from being announced after another's newer one
	compareMu     sync.Mutex   // is held from reading the peers' flags until the monitors have them
	steppedDownAt atomic.Int64 // when a leader last stepped down for its disk, in Unix milliseconds
}

// watch runs for each data directory that has a monitor.
func (s *stallWatch) watch(ctx context.Context, v *volume.Volume) {
	var logging sync.WaitGroup // the server's output may go to the same disk
	defer logging.Wait()
	for warned := false; ; {
		var again <-chan time.Time
		if v.Monitor.State().Withdrawn {
			again = time.After(stepDownInterval)
		}
		changed := false
		select {
		case <-v.Monitor.Changed():
			changed = true
		case <-again:
		case <-ctx.Done():
			return
		}
		s.announce()
		if changed {
			s.interrupt()
		}
		kept := s.stepDown(v, changed)
		if kept > 0 && !warned {
			logging.Go(func() {
				s.logger.Warn().Str("dataDir", v.Path).Int("groups", kept).
					Msg("keeping the leaderships that no majority of nodes with sound disks can take over")
			})
		}
		warned = v.Monitor.State().Stalled && (warned || kept > 0)
	}
}

// announce tells the peers the state of this node's disks.
func (s *stallWatch) announce() {
	s.announceMu.Lock()
	defer s.announceMu.Unlock()
	mesh, worst, own := s.remote.Mesh, s.volumes.WorstStall(), s.volumes.Own().Monitor.State()
	mesh.SetFlag(transport.Stalled, worst.Stalled)
	mesh.SetFlag(transport.Answering, worst.Answering)
	mesh.SetFlag(transport.Withdrawn, own.Withdrawn)
	mesh.SetFlag(transport.PartlyWithdrawn, worst.Withdrawn && !own.Withdrawn)
}

// stepDown ends the leaderships that other nodes can take over from a directory, and returns how many go on from a
// withdrawn disk. It does not leave that to the replicas' checks, since one may be waiting for the disk.
func (s *stallWatch) stepDown(v *volume.Volume, changed bool) int {
	replicas := s.replicas.on(v)
	if v == s.volumes.Own() { // it holds every replica's term and vote
		replicas = s.replicas.all()
	}
	var kept atomic.Int64
	_ = each(replicas, parallelStepDowns, func(r *Replica) error {
		r.base.Mu.Lock()
		defer r.base.Mu.Unlock()
		switch l := r.role.leader; {
		case l == nil:
			if changed && !r.role.FactsLocked().HasLeader() {
				r.checks.NowLocked()
			}
		case l.MustStepDownForDisk(r.role.FactsLocked()):
			s.steppedDownAt.Store(time.Now().UnixMilli())
			r.role.StepDownLocked()
		case r.Disk().Withdrawn && r.Disk().Failing:
			kept.Add(1)
		}
		return nil
	})
	return int(kept.Load())
}

// compare tells the monitors about the peers' disks.
func (s *stallWatch) compare(newStall bool) {
	s.compareMu.Lock()
	defer s.compareMu.Unlock()
	withdrawn := false
	for _, peer := range s.remote.Mesh.Peers() {
		withdrawn = withdrawn || peer.Up && peer.Flags&withdrawnFlags != 0
	}
	for _, v := range s.volumes.All {
		v.Monitor.SetPeerWithdrawn(withdrawn)
		if newStall {
			v.Monitor.PeerStalled()
		}
	}
}

// interrupt ends the requests that reached a peer before it withdrew, and that wait for its disk. It follows every
// change, since any may have made a majority that can do without the peer. A node whose disks are no better waits on.
func (s *stallWatch) interrupt() {
	own := s.volumes.WorstStall()
	for node, peer := range s.remote.Mesh.Peers() {
		better := !own.Stalled || own.Answering && peer.Flags&transport.Answering == 0
		if better && peer.Flags&withdrawnFlags != 0 {
			s.remote.Mesh.Interrupt(node)
		}
	}
}

// canDoWithout reports whether a group has a majority with better disks than a peer's.
func (s *stallWatch) canDoWithout(peer transport.PeerState, members Membership) bool {
	return members.Quorum(s.remote.Peers.Healthy) || peer.Flags&transport.Answering == 0 && members.Quorum(s.remote.Peers.Answers)
}
