package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"millrace/broker/console"
	"millrace/broker/metadata"
	"millrace/broker/txn"
	"millrace/replication"
)

// peerRequest is what one broker asks of another. Exactly one field is set, but for Terms.
type peerRequest struct {
	Register *metadata.Node  `json:"register,omitempty"`
	Inspect  *inspection     `json:"inspect,omitempty"`
	HandOver []partitionID   `json:"handOver,omitempty"` // each to its preferred leader
	Force    []forcing       `json:"force,omitempty"`
	Doubts   *doubts         `json:"doubts,omitempty"`
	Holdings []string        `json:"holdings,omitempty"` // of these groups
	Terms    bool            `json:"terms,omitempty"`    // with Holdings; the first releases pass over it
	Relay    *relayed        `json:"relay,omitempty"`
	Survey   *console.Survey `json:"survey,omitempty"`
	Pause    *commitPause    `json:"pause,omitempty"`
	Syncs    []txn.Sync      `json:"syncs,omitempty"` // from metadata.DurableVersion on

	PartitionLimit bool `json:"partitionLimit,omitempty"` // likewise
	// Access is the digest of the rules that the asker has, or empty. Older releases refuse it as unknown.
	Access *string `json:"access,omitempty"`
}

type peerReply struct {
	Refusal  string               `json:"refusal,omitempty"` // of a registration, for good
	Reports  []replication.Report `json:"reports,omitempty"`
	Health   *nodeHealth          `json:"health,omitempty"`   // with Reports; older releases give none
	Failures []string             `json:"failures,omitempty"` // one for each handover or forcing; empty if it worked
	Expected []bool               `json:"expected,omitempty"` // one for each doubt
	Stamps   []uint64             `json:"stamps,omitempty"`   // one for each coordinator of a pause
	Synced   []syncReply          `json:"synced,omitempty"`   // one for each sync

	Holdings map[string]replication.Holdings `json:"holdings,omitempty"`
	Terms    *replication.Terms              `json:"terms,omitempty"`
	Frame    []byte                          `json:"frame,omitempty"` // the reply to a relayed request
	Findings console.Findings                `json:"findings,omitzero"`

	PartitionLimit int          `json:"partitionLimit,omitempty"` // by this node's own setting and memory
	Access         *accessRules `json:"access,omitempty"`
}

var errUnknownRequest = errors.New("an unknown request")

// askPeer may ask this node too.
func (b *Broker) askPeer(ctx context.Context, node metadata.NodeID, request peerRequest) (reply peerReply, err error) {
	data, err := json.Marshal(request)
	if err == nil {
		data, err = b.node.Ask(ctx, node, data)
	}
	if err == nil {
		err = json.Unmarshal(data, &reply)
	}
	return reply, err
}

func (b *Broker) answerPeer(ctx context.Context, data []byte) ([]byte, error) {
	if len(data) > 0 && data[0] != '{' {
		return b.answerKafka(ctx, data)
	}
	var request peerRequest
	if err := json.Unmarshal(data, &request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	select {
	case <-b.opened:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	reply, err := b.servePeer(ctx, request)
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}

func (b *Broker) servePeer(ctx context.Context, request peerRequest) (reply peerReply, err error) {
	switch {
	case request.Register != nil:
		ctx, cancel := context.WithTimeout(ctx, registerTimeout)
		defer cancel()
		if err = b.register(ctx, *request.Register); errors.Is(err, metadata.ErrUnwelcome) {
			return peerReply{Refusal: err.Error()}, nil
		}
	case request.Inspect != nil:
		reply.Reports, reply.Health = b.inspect(*request.Inspect), b.ownHealth()
	case request.Holdings != nil:
		if reply.Holdings = b.node.Holdings(request.Holdings); request.Terms {
			reply.Terms = new(b.node.Terms(request.Holdings))
		}
	case request.HandOver != nil:
		reply.Failures = attempt(request.HandOver, func(p partitionID) error { return b.handOver(ctx, p) })
	case request.Force != nil:
		reply.Failures = attempt(request.Force, func(f forcing) error { return b.node.Force(f.Group, f.Term) })
	case request.Pause != nil:
		reply.Stamps, err = b.transactions.pause(ctx, *request.Pause)
	case request.Syncs != nil:
		reply.Synced = b.transactions.sync(ctx, request.Syncs)
	case request.Doubts != nil:
		reply.Expected, err = b.transactions.expects(*request.Doubts)
	case request.Relay != nil:
		reply.Frame, err = b.serveRelayed(*request.Relay)
	case request.Survey != nil:
		reply.Findings = b.surveyNode(*request.Survey)
	case request.Access != nil:
		reply.Access, err = b.remoteAccess.serve(b, *request.Access)
	case request.PartitionLimit:
		reply.PartitionLimit = b.maxPartitions.own
	default:
		err = errUnknownRequest
	}
	return reply, err
}

// parallelAttempts lets many elections share each sync.
const parallelAttempts = 64

func attempt[Task any](tasks []Task, do func(Task) error) []string {
	failures := make([]string, len(tasks))
	var all errgroup.Group
	all.SetLimit(parallelAttempts)
	for i, task := range tasks {
		all.Go(func() error {
			if err := do(task); err != nil {
				failures[i] = err.Error()
			}
			return nil
		})
	}
	_ = all.Wait() // each task keeps its own error
	return failures
}

// delegate has each task attempted by its node, all nodes at once, and returns an error for each task.
func delegate[Task any](ctx context.Context, b *Broker, tasks []Task, nodes []metadata.NodeID, wrap func([]Task) peerRequest) []error {
	shares, places := map[metadata.NodeID][]Task{}, map[metadata.NodeID][]int{}
	for i, node := range nodes {
		shares[node], places[node] = append(shares[node], tasks[i]), append(places[node], i)
	}
	failures := make([]error, len(tasks))
	var all sync.WaitGroup
	for node, share := range shares {
		all.Go(func() {
			reply, err := b.askPeer(ctx, node, wrap(share))
			for i, place := range places[node] {
				if err != nil || len(reply.Failures) != len(share) {
					failures[place] = fmt.Errorf("node %d did not answer", node)
				} else if reply.Failures[i] != "" {
					failures[place] = errors.New(reply.Failures[i])
				}
			}
		})
	}
	all.Wait()
	return failures
}
