package replication

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"millrace/internal/sealed"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/internal/remote"
	"millrace/replication/membership"
	"millrace/replication/statedb"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

// ControllerLog is this node's replica of the ControllerGroup, on which package controller keeps the metadata. It is
// like a partition's, with one command for each record, but it syncs each entry as it stores it.
type ControllerLog struct {
	Replica *Replica
	origin  Origin

	durableMu sync.Mutex
	durable   uint64 // the index that the stored record is known to have as committed
}

// OpenControllerLog restores a machine from the last checkpoint. Call Start next. The node's Close stops the replica.
func (n *Node) OpenControllerLog(origin Origin, machine StateMachine) (*ControllerLog, error) {
	voters := max(membership.ControllerVoters(len(origin.InitialNodes)), 0)
	r, err := openReplica(n, ReplicaOptions{
		Group: ControllerGroup, InitialMembers: Membership{Voters: origin.InitialNodes[:voters], Learners: origin.InitialNodes[voters:]},
		Limits:    log.Limits{SegmentBytes: 1 << 20, SegmentMillis: math.MaxInt64, IndexBytes: 1 << 20, IndexIntervalBytes: 4 << 10},
		Retention: log.Retention{Millis: -1, Bytes: 4 << 20}, // the checkpoint holds the whole state
		Machine:   machine, Internal: true, Logger: n.logger.With().Str("group", ControllerGroup).Logger(),
	})
	if err != nil {
		return nil, err
	}
	return &ControllerLog{Replica: r, origin: origin}, nil
}

// Start applies all that the node has ever acted on, and joins the group. A single voter returns once it leads.
func (c *ControllerLog) Start(ctx context.Context) error {
	r, s, n := c.Replica, &c.Replica.store, c.Replica.node
	r.base.Mu.Lock()
	s.ApplyLocked(min(s.Committed, s.ViewLocked().LastIndex()), 0)
	err, unsynced := s.Err, s.EndLocked() != s.Synced.End
	var first *statedb.Commit
	if err == nil && !n.options.Used {
		s.PutLocked()
		first = n.storage.DB.Put(map[string][]byte{statedb.OriginKey: sealed.Encode(c.origin)})
	}
	r.base.Mu.Unlock()
	if first != nil && n.options.Peering.Listener != nil { // otherwise the election below waits for it
		err = first.Wait()
	}
	if err == nil && unsynced { // those entries were never acknowledged, but would be if the leader sent them again
		err = s.SyncAndSave(nil)
	}
	if err != nil {
		return errors.Join(err, s.Close())
	}
	n.start(r)
	if !r.Alone() {
		return nil
	}
	err = r.AwaitLeader(ctx)
	if errors.Is(err, ErrNotLeader) && ctx.Err() == nil {
		return nil // it follows the replica that has been forced
	}
	return err
}

// EachRecord visits the records of the batch at an offset. The machine may call it.
func (c *ControllerLog) EachRecord(offset batch.Offset, visit func(batch.Record) error) error {
	return c.Replica.store.Log().EachRecord(offset, visit)
}

// MakeDurable calls read while nothing is being applied, and returns once no restart will go back behind what it saw.
func (c *ControllerLog) MakeDurable(read func()) error {
	c.durableMu.Lock()
	defer c.durableMu.Unlock()
	r := c.Replica
	r.base.Mu.Lock()
	read()
	applied := r.store.Applied.Index
	safe := applied <= c.durable || r.store.OnlyVoterLocked() // a single voter commits all that it has stored before the node acts again
	r.base.Mu.Unlock()
	if safe {
		return nil
	}
	err := r.store.SyncAndSave(nil) // the record says how far it has applied
	if err == nil {
		c.durable = applied
	}
	return err
}

// AppliedTerm is the term of the last applied entry.
func (c *ControllerLog) AppliedTerm() uint64 {
	c.Replica.base.Mu.Lock()
	defer c.Replica.base.Mu.Unlock()
	return c.Replica.store.Applied.Term
}

// Forward gives the group's leader a command. It returns the term in which that may have been appended, or zero if it
// was not.
func (c *ControllerLog) Forward(ctx context.Context, command []byte) (term uint64, err error) {
	r := c.Replica
	leader, announced := r.base.Leader()
	request := wire.Call{Term: announced.Term, Value: command}
	var a wire.Answer
	switch {
	case !announced.Serving:
		r.base.Mu.Lock()
		defer r.base.Mu.Unlock()
		return 0, r.store.Err
	case leader == r.node.self.Node:
		a, err = r.appendCommand(request)
		if errors.Is(err, ErrStorage) {
			return 0, err
		}
	default:
		a, err = r.base.Call(ctx.Done(), r.node.mesh.Peer(leader).Member, remote.KindPropose, request)
	}
	if errors.Is(err, transport.ErrDown) || err == nil && !a.Granted {
		return 0, nil
	}
	return announced.Term, nil
}

// appendCommand answers remote.KindPropose. It appends in the term that the proposer names, or not at all.
func (r *Replica) appendCommand(request wire.Call) (wire.Answer, error) {
	if r.HasWithdrawn() {
		return wire.Answer{}, nil
	}
	r.base.BeginProposal()
	defer r.base.EndProposal()
	r.base.Mu.Lock()
	l, err := r.role.leader, r.writableLocked(r.base.Internal)
	if err != nil || l.Term != request.Term || !r.base.Controller {
		r.base.Mu.Unlock()
		if errors.Is(err, ErrStorage) {
			return wire.Answer{}, err
		}
		return wire.Answer{}, nil
	}
	_, err = l.AppendAndUnlock(batch.Single(request.Value, time.Now().UnixMilli()))
	return wire.Answer{Granted: true}, err
}
