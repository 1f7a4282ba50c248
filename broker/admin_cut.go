package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"millrace/broker/admin"
	"millrace/broker/coordinator"
	"millrace/broker/metadata"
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

// pauseLease is a pause in progress.
type pauseLease struct {
	over <-chan struct{}
	end  context.CancelFunc
}

var errCommitsGoOn = errors.New("transactions were being committed while the partitions' ends were read")

// cut gives the metadata, and ends of the partitions between which no commit falls: a transaction has its commit
// marker below all of them, or below none. The pause only makes that likely. The coordinators' stamps prove it.
// The reply is empty while a node may be of a release that cannot pause.
func (b *Broker) cut(ctx context.Context) (reply admin.Reply, err error) {
	b.awaitOpened(metadata.TransactionsTopic)
	if b.controller.State().Version < metadata.SecurityVersion {
		return reply, nil
	}
	led := map[metadata.NodeID][]int32{}
	if t := b.partitions.View().Topic(metadata.TransactionsTopic); t != nil {
		for number := range int32(len(t.Local)) {
			node := b.leadingNode(t, number)
			led[node] = append(led[node], number)
		}
	}
	before, err := b.pauseCommits(ctx, led, false)
	if err == nil {
		reply, err = b.readEnds(ctx)
	}
	after, resumeErr := b.pauseCommits(ctx, led, true)
	if err == nil {
		err = resumeErr
	}
	if err == nil && len(led) == 0 { // the cluster's first transaction may have come meanwhile
		var state *metadata.State
		if state, _, err = b.exportState(ctx); err == nil && state.Topics[metadata.TransactionsTopic] != nil {
			err = errCommitsGoOn
		}
	}
	if err == nil && !maps.EqualFunc(before, after, slices.Equal) {
		err = errCommitsGoOn
	}
	if err != nil {
		return admin.Reply{}, err
	}
	return reply, nil
}

func (b *Broker) exportState(ctx context.Context) (state *metadata.State, raw json.RawMessage, err error) {
	if raw, err = b.exportMetadata(ctx); err == nil {
		err = json.Unmarshal(raw, &state)
	}
	return state, raw, err
}

// readEnds takes the groups' offsets first, so that none points past its records.
func (b *Broker) readEnds(ctx context.Context) (reply admin.Reply, err error) {
	reply.Holdings = map[string]replication.Holdings{}
	if offsets := b.controller.State().Topics[metadata.OffsetsTopic]; offsets != nil {
		reply.Holdings = b.confirmedHoldings(ctx, groupsOf(offsets))
	}
	state, raw, err := b.exportState(ctx)
	if err != nil {
		return reply, err
	}
	var groups []string
	for name, t := range state.Topics {
		if name != metadata.OffsetsTopic && name != metadata.TransactionsTopic {
			groups = append(groups, groupsOf(t)...)
		}
	}
	maps.Copy(reply.Holdings, b.confirmedHoldings(ctx, groups))
	reply.Metadata = raw
	return reply, nil
}

func groupsOf(t *metadata.Topic) (groups []string) {
	for i := range int32(len(t.Partitions)) {
		groups = append(groups, t.Group(i))
	}
	return groups
}

func (b *Broker) pauseCommits(ctx context.Context, led map[metadata.NodeID][]int32, resume bool) (stamps map[metadata.NodeID][]uint64, failure error) {
	ctx, cancel := context.WithTimeout(ctx, 2*txnCommitTimeout)
	defer cancel()
	stamps = map[metadata.NodeID][]uint64{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for node, numbers := range led {
		asking.Go(func() {
			reply, err := b.askPeer(ctx, node, peerRequest{Pause: &commitPause{numbers, resume}})
			mu.Lock()
			defer mu.Unlock()
			if stamps[node] = reply.Stamps; node == replication.NoNode {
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
func (c *txnCoordinator) awaitResumption() {
	if lease := c.paused.Load(); lease != nil {
		<-lease.over
	}
}

// pause returns each coordinator's stamp at a moment when it has no commit markers to write.
func (c *txnCoordinator) pause(ctx context.Context, asked commitPause) ([]uint64, error) {
	c.broker.awaitOpened(metadata.TransactionsTopic)
	c.follow()
	if !asked.Resume {
		lease, end := context.WithTimeout(c.broker.ctx, maxCommitPause)
		c.setPause(&pauseLease{lease.Done(), end})
	}
	ctx, cancel := context.WithTimeout(ctx, maxCommitDrain)
	defer cancel()
	for {
		stamps, err := c.stamps(asked)
		if !errors.Is(err, errCommitsGoOn) || asked.Resume {
			return stamps, err
		}
		select {
		case <-time.After(2 * time.Millisecond):
		case <-ctx.Done():
			return nil, errors.New("a commit still waits for its markers; 'millrace txn list' shows it")
		}
	}
}

func (c *txnCoordinator) setPause(next *pauseLease) {
	if last := c.paused.Swap(next); last != nil {
		last.end()
	}
}

func (c *txnCoordinator) stamps(asked commitPause) (stamps []uint64, err error) {
	var pending []*coordinator.Pending
	for _, number := range asked.Coordinators {
		pending = append(pending, c.Do(number, time.Now(), func(m *txnMachine, token coordinator.Token, out *coordinator.Outbox) {
			if stamps = append(stamps, m.stamp); m.Committing() {
				err = errCommitsGoOn
			}
			if asked.Resume { // a deposed coordinator would not know of its successor's commits
				post([]txn.Record{txn.Barrier()}, nil, out)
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
