package txncoord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"millrace/broker/coordinator"
	"millrace/broker/coordinator/machine"
	"millrace/broker/metadata"
	"millrace/broker/peer"
	"millrace/broker/txn"
	"millrace/replication"
)

const (
	// maxCommitPause ends a pause whose caller has gone.
	maxCommitPause = 5 * time.Second
	// maxCommitDrain bounds the wait for the markers of the commits that were decided before a pause.
	maxCommitDrain = 2 * time.Second
)

// commitPause asks partitions of __transaction_state to decide no commits, or to go on.
type commitPause struct {
	Coordinators []int32 `json:"coordinators"`
	Resume       bool    `json:"resume,omitempty"`
}

type pauseRequest struct {
	Pause commitPause `json:"pause"`
}

type pauseReply struct {
	Stamps []uint64 `json:"stamps,omitempty"` // one for each coordinator
}

const pauseMethod peer.Method[pauseRequest, pauseReply] = "pause"

// pauseLease is a pause in progress.
type pauseLease struct {
	over <-chan struct{}
	end  context.CancelFunc
}

// ErrCommitDuringPause says that a transaction committed although commits were to be paused. The caller may try again.
var ErrCommitDuringPause = errors.New("transactions were being committed while the partitions' ends were read")

// WithCommitsPaused runs read while no commit markers are being written anywhere in the cluster. It reports whether
// there were any coordinators to pause. The pause only makes success likely: the proof is that every coordinator's
// stamp is the same before and after.
func (c *Coordinator) WithCommitsPaused(ctx context.Context, read func() error) (paused bool, _ error) {
	led := c.coordinatorsByNode(c.cluster.View().Topic(metadata.TransactionsTopic))
	before, err := c.pauseCommits(ctx, led, false)
	if err == nil {
		err = read()
	}
	after, resumeErr := c.pauseCommits(ctx, led, true)
	err = cmp.Or(err, resumeErr)
	if err == nil && !maps.EqualFunc(before, after, slices.Equal) {
		err = ErrCommitDuringPause
	}
	return len(led) > 0, err
}

// pauseCommits pauses or resumes all the coordinators at once, and returns their stamps by node.
func (c *Coordinator) pauseCommits(
	ctx context.Context, led map[metadata.NodeID][]int32, resume bool,
) (stamps map[metadata.NodeID][]uint64, failure error) {
	ctx, cancel := context.WithTimeout(ctx, 2*commitTimeout)
	defer cancel()
	stamps = map[metadata.NodeID][]uint64{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for node, numbers := range led {
		asking.Go(func() {
			reply, err := pauseMethod.Call(ctx, c.cluster.Node, node, pauseRequest{commitPause{numbers, resume}})
			mu.Lock()
			defer mu.Unlock()
			stamps[node] = reply.Stamps
			if node == replication.NoNode {
				failure = fmt.Errorf("%s-%d has no leader; 'millrace cluster status' says why", metadata.TransactionsTopic, numbers[0])
			} else if err != nil {
				failure = fmt.Errorf("node %d cannot pause its transactions: %w", node, err)
			}
		})
	}
	asking.Wait()
	return stamps, failure
}

// awaitResumption holds a commit back during a pause.
func (c *Coordinator) awaitResumption() {
	if lease := c.paused.Load(); lease != nil {
		<-lease.over
	}
}

// answerPause returns each coordinator's stamp at a moment when it has no commit markers to write.
func (c *Coordinator) answerPause(ctx context.Context, request pauseRequest) (pauseReply, error) {
	asked := request.Pause
	c.cluster.AwaitOpened(metadata.TransactionsTopic)
	c.follow()
	if !asked.Resume {
		lease, end := context.WithTimeout(c.cluster.Context, maxCommitPause)
		c.setPause(&pauseLease{lease.Done(), end})
	}
	ctx, cancel := context.WithTimeout(ctx, maxCommitDrain)
	defer cancel()
	for {
		stamps, err := c.stamps(asked)
		if !errors.Is(err, ErrCommitDuringPause) || asked.Resume {
			return pauseReply{stamps}, err
		}
		select {
		case <-time.After(2 * time.Millisecond):
		case <-ctx.Done():
			return pauseReply{}, errors.New("a commit still waits for its markers; 'millrace txn list' shows it")
		}
	}
}

func (c *Coordinator) setPause(next *pauseLease) {
	if last := c.paused.Swap(next); last != nil {
		last.end()
	}
}

// stamps reads the coordinators' stamps, and fails with ErrCommitDuringPause if one has commit markers to write.
func (c *Coordinator) stamps(asked commitPause) (stamps []uint64, err error) {
	var pending []*coordinator.Pending
	for _, number := range asked.Coordinators {
		pending = append(pending, c.runtime.Do(number, time.Now(), func(m *stateMachine, token machine.Token, out *coordinator.Outbox) {
			stamps = append(stamps, m.stamp)
			if m.Committing() {
				err = ErrCommitDuringPause
			}
			if asked.Resume { // the write proves that this is still the coordinator, and so knows of every commit
				out.Post([]machine.Record{txn.Barrier()}, nil)
			}
			out.Reply(token, nil)
		}))
	}
	if asked.Resume {
		c.setPause(nil)
	}
	for _, p := range pending {
		if _, refusal := p.Wait(); refusal != nil {
			return nil, refusal
		}
	}
	return stamps, err
}
