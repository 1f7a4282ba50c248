package replication

import (
	"errors"
	"time"

	"millrace/log"
	"millrace/replication/raftlib"
)

// joinGroup needs lifeMu.
func (r *Replica) joinGroup() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.uninitializedLocked() || r.mu.closed {
		return
	}
	r.mu.joined = true
	r.notifyLocked() // the log may have been replaced
	r.scheduleCheckLocked(0)
}

// leaveGroup needs lifeMu. When it returns, nothing is being stored.
func (r *Replica) leaveGroup() {
	r.mu.Lock()
	r.mu.joined = false
	r.mu.Unlock()
	r.becomeFollower()
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
}

// becomeFollower ends any campaign or leadership, without a new term. The caller keeps new campaigns out.
func (r *Replica) becomeFollower() {
	r.mu.Lock()
	in := r.mu.raft
	r.stepDownLocked()
	r.mu.Unlock()
	if in != nil {
		r.stopRaft(in)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stepDownLocked() // in may have won meanwhile
}

// stepDownLocked ends a leadership, if there is one. It waits for nothing.
func (r *Replica) stepDownLocked() {
	if r.mu.leader != nil {
		r.stopLeadingLocked()
		r.scheduleCheckLocked(0)
	}
}

// startRaft makes the replica a follower, and starts hashicorp/raft for one decision. It returns nil if the replica
// takes no part in its group. The caller holds decideMu until the request is answered, and sees to stopRaft.
func (r *Replica) startRaft() *raftlib.Instance {
	r.becomeFollower()
	r.mu.Lock()
	joined := r.mu.joined
	r.mu.Unlock()
	if !joined {
		return nil
	}
	in, err := raftlib.Start(r.node.self, raftHost{r}, r.logger)
	if r.fail(err) != nil {
		return nil
	}
	r.mu.Lock()
	joined = r.mu.joined
	if joined {
		r.mu.raft = in
	}
	r.mu.Unlock()
	if !joined {
		in.Stop()
		return nil
	}
	return in
}

// stopRaft ends a campaign that in has not won yet. A leadership goes on without it.
func (r *Replica) stopRaft(in *raftlib.Instance) {
	in.Stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mu.raft != in {
		return
	}
	r.mu.raft = nil
	if l := r.mu.leader; l != nil && r.viewLocked().LastIndex() < l.First { // the no-op will never come
		r.stepDownLocked()
	}
	if r.mu.candidacy.IsCandidate() {
		r.mu.candidacy.EndCampaign()
		r.scheduleCheckLocked(0)
	}
	signal(r.mu.schedule.wake)
}

// stopRaftSoonLocked is for the goroutines of the instance, for which stopRaft would wait.
func (r *Replica) stopRaftSoonLocked() {
	if in := r.mu.raft; in != nil && !r.mu.closed {
		r.background.Go(func() { r.stopRaft(in) })
	}
}

// retryInterval is how long a replica stays out of its group after a storage failure.
const retryInterval = time.Second

// rejoin brings a replica back after a storage failure, or has a later check try again.
func (r *Replica) rejoin() {
	if !r.tryRejoin() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.scheduleCheckLocked(retryInterval / 4)
	}
}

func (r *Replica) tryRejoin() (done bool) {
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.mu.Lock()
	failure, since, closed := r.mu.storageErr, r.mu.failedAt, r.mu.closed
	r.mu.Unlock()
	if closed || failure == nil {
		return true
	}
	r.leaveGroup()
	if errors.Is(failure, log.ErrFailed) {
		return true
	}
	if time.Since(since) < retryInterval {
		return false
	}
	err := r.checkpoint(pass{now: time.Now().UnixMilli(), force: true})
	r.mu.Lock()
	r.mu.storageErr, r.mu.failedAt = nil, time.Now()
	if err != nil {
		r.mu.storageErr = errors.Join(ErrStorage, err)
	}
	r.mu.Unlock()
	if err != nil {
		r.sampled.Error().Err(err).Msg("replica cannot resume yet")
		return false
	}
	r.joinGroup()
	r.sampled.Info().Msg("replica resumed")
	return true
}
