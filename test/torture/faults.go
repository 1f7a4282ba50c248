//go:build linux

package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"millrace/test/rig"
)

func nothing() error { return nil }

func (r *round) victim(s step) *rig.Broker { return r.Node(s.nodes[0]) }

func (r *round) kill(s step) (func() error, error) {
	r.victim(s).Kill()
	return r.victim(s).Launch, nil
}

func (r *round) restart(s step) (func() error, error) { return r.victim(s).Launch, r.stop(s) }

// stop waits for the node to listen, since a signal that comes before its handler is a kill.
func (r *round) stop(s step) error {
	return errors.Join(insist("the node listens", func(ctx context.Context) error { return listens(ctx, r.victim(s)) }), r.victim(s).Stop())
}

func (r *round) pause(s step) (func() error, error) {
	r.victim(s).Pause()
	return func() error { r.victim(s).Resume(); return nil }, nil
}

func (r *round) wipe(s step) (func() error, error) { return r.victim(s).Launch, r.victim(s).Wipe() }

func (r *round) fillDisk(s step) (func() error, error) { return r.disks[s.nodes[0]].Fill() }

func (r *round) shape(links func(from, to int) rig.Link) (func() error, error) {
	r.network.Shape(links)
	return func() error { r.network.Heal(); return nil }, nil
}

func (r *round) isolate(s step) (func() error, error) {
	return r.shape(func(from, to int) rig.Link { return rig.Link{Dead: from == s.nodes[0] || to == s.nodes[0]} })
}

// oneWay leaves a node able to call the others or to be called, but not both.
func (r *round) oneWay(s step) (func() error, error) {
	return r.shape(func(from, to int) rig.Link { return rig.Link{Dead: []int{from, to}[s.dice%2] == s.nodes[0]} })
}

// bridge lets the victim reach only one node, which reaches all.
func (r *round) bridge(s step) (func() error, error) {
	return r.shape(func(from, to int) rig.Link {
		ends := []int{from, to}
		return rig.Link{Dead: slices.Contains(ends, s.nodes[0]) && !slices.Contains(ends, s.nodes[1])}
	})
}

func (r *round) slow(s step) (func() error, error) {
	link := rig.Link{Delay: time.Duration(20+s.dice%500) * time.Millisecond}
	return r.shape(func(from, to int) rig.Link {
		if from == s.nodes[0] || to == s.nodes[0] {
			return link
		}
		return rig.Link{}
	})
}

// reassign moves a partition of each replicated topic. A cluster that is not whole may refuse.
func (r *round) reassign(s step) (func() error, error) {
	var moves kadm.AlterPartitionAssignmentsReq
	dice := s.rand()
	for _, t := range r.topics {
		if t.Unreplicated || t.Paired && s.joins {
			continue
		}
		var replicas []int32
		if t.Paired {
			for _, i := range dice.Perm(len(r.pairNodes))[:2] {
				replicas = append(replicas, r.pairNodes[i])
			}
		} else {
			for _, i := range dice.Perm(nodeCount)[:replicaCount] {
				replicas = append(replicas, int32(i+1))
			}
		}
		moves.Assign(t.Name, dice.Int32N(t.Partitions), replicas)
	}
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	replies, err := r.admin.AlterPartitionAssignments(ctx, moves)
	if err = errors.Join(err, replies.Error()); err != nil {
		say("  the move was refused: %v", err)
	}
	return nothing, nil
}

// removeAndRejoin takes a node out of the cluster, and has an empty one join under its id.
func (r *round) removeAndRejoin(s step) (func() error, error) {
	removed := make(chan error, 1)
	go func() {
		// A removal is refused while a node that must take replicas is down.
		removed <- await("the node is removed", func() error { return r.operate("remove", strconv.Itoa(s.nodes[0])) })
	}()
	return func() error {
		if err := <-removed; err != nil {
			return err
		}
		if err := errors.Join(r.victim(s).Wipe(), r.victim(s).Launch()); err != nil {
			return err
		}
		if err := r.settle(); err != nil {
			return err
		}
		return r.operate("rebalance")
	}, nil
}

func (r *round) delayEndTxn(step) (func() error, error) {
	for _, d := range r.delayers {
		d.armed.Store(true)
	}
	return nothing, nil
}
