package replication

import (
	"errors"
	"time"

	"millrace/log"
	"millrace/replication/raftlib"
)

// startRaft needs lifeMu.
func (r *Replica) startRaft() error {
	r.mu.Lock()
	idle := r.uninitializedLocked() || r.mu.closed
	r.mu.Unlock()
	if idle {
		return nil
	}
	in, err := raftlib.Start(r.node.self, raftHost{r}, r.logger)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mu.raft = in
	r.notifyLocked() // the log may have been replaced
	r.scheduleCheckLocked(0)
	return nil
}

// stopRaft needs lifeMu. When it returns, nothing is being stored.
func (r *Replica) stopRaft() {
	r.mu.Lock()
	in := r.mu.raft
	r.mu.raft = nil
	r.mu.candidacy.EndCampaign()
	r.stopLeadingLocked()
	r.mu.Unlock()
	if in != nil {
		in.Stop()
	}
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
}

func (r *Replica) runs(in *raftlib.Instance) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.raft == in
}

// refreshedRaft returns the instance of hashicorp/raft, built anew if entries have been stored that it has not heard
// of, or nil if none runs. No other may be handed a request. A leader that has stored any steps down. The caller holds
// decideMu until the request is answered.
func (r *Replica) refreshedRaft() *raftlib.Instance {
	r.mu.Lock()
	in := r.mu.raft
	fresh := in == nil || in.LastIndex() == r.viewLocked().LastIndex() // at one moment, since a leader's may be storing an entry
	r.mu.Unlock()
	if fresh {
		return in
	}
	r.stepDown(in)
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.raft
}

// stepDown makes a follower of a leader or a candidate, without a new term, if in still runs. hashicorp/raft has no
// call for that.
func (r *Replica) stepDown(in *raftlib.Instance) {
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	if r.runs(in) {
		r.stopRaft()
		_ = r.fail(r.startRaft()) // a check tries again
	}
}

// retryInterval is how long a replica stays out of its group after a storage failure.
const retryInterval = time.Second

// resume brings a replica back after a storage failure, or has a later check try again.
func (r *Replica) resume() {
	if !r.tryResume() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.scheduleCheckLocked(retryInterval / 4)
	}
}

func (r *Replica) tryResume() (done bool) {
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.mu.Lock()
	failure, since, closed := r.mu.storageErr, r.mu.failedAt, r.mu.closed
	r.mu.Unlock()
	if closed || failure == nil {
		return true
	}
	r.stopRaft()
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
	}
	if err != nil || r.fail(r.startRaft()) != nil {
		return false
	}
	r.sampled.Info().Msg("replica resumed")
	return true
}
