//go:build linux

package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"millrace/broker/group"
	"millrace/test/torture/history"
)

// fault begins a fault, and returns what ends it.
type fault = func(*round, step) (end func() error, err error)

func (r *round) killContainer(s step) (func() error, error) {
	return r.victim(s).Launch, r.disks[s.nodes[0]].KillContainer(r.victim(s))
}

// cutPower takes the power of some nodes at the same moment.
func cutPower(count int) fault {
	return func(r *round, s step) (func() error, error) {
		victims := s.victims(count)
		return func() (err error) {
			dice := s.rand()
			for _, node := range victims {
				err = errors.Join(err, r.Node(node).Launch())
				time.Sleep(time.Duration(dice.IntN(200*count)) * time.Millisecond) // the best log may come last
			}
			return err
		}, r.cutPowerOf(victims)
	}
}

// blackOut cuts the power of enough nodes to take every replica of some partitions, and records which those are.
func blackOut(count int) fault {
	return func(r *round, s step) (func() error, error) {
		struck, err := r.partitionsWithin(s.victims(count))
		if err != nil {
			return nil, err
		}
		time.Sleep(s.hold) // for an unsynced tail, since the start of a node syncs
		openGate := func() {}
		if after := s.rand().IntN(fillSteps + 1); after < fillSteps { // otherwise the cut may meet a commit
			openGate = r.gate.close(after)
			time.Sleep(10 * writePause) // for the transactions to reach it
		}
		restore, err := cutPower(count)(r, s)
		if err != nil {
			openGate()
			return nil, err
		}
		for _, p := range struck {
			r.record(history.Event{Op: history.Blackout, Partition: p})
		}
		return func() error {
			defer openGate()
			return errors.Join(restore(), r.settle())
		}, nil
	}
}

func (r *round) placements() (topics kadm.TopicDetails, err error) {
	err = insist("the replicas are known", func(ctx context.Context) (err error) {
		// A new client, since one that is in use may answer from what it knew before a move.
		client := r.client()
		defer client.Close()
		topics, err = kadm.NewClient(client).ListTopicsWithInternal(ctx, append(r.topicNames(), history.Offsets.Topic)...)
		return errors.Join(err, topics.Error())
	})
	return topics, err
}

// partitionsWithin lists the round's partitions that have no replica outside the nodes. No partition may be moving.
func (r *round) partitionsWithin(nodes []int) (within []history.Partition, err error) {
	topics, err := r.placements()
	topics.EachPartition(func(d kadm.PartitionDetail) {
		switch {
		case slices.ContainsFunc(d.Replicas, func(node int32) bool { return !slices.Contains(nodes, int(node)) }):
		case d.Topic != history.Offsets.Topic:
			within = append(within, history.Partition{Topic: d.Topic, Number: d.Partition})
		case d.Partition == group.PartitionOf(r.name, offsetsPartitions):
			within = append(within, history.Offsets)
		}
	})
	return within, err
}

// whileDown takes one node down, lets the clients write without it, and then has others suffer the fault. They
// must go on writing before the first is back.
func whileDown(then fault) fault {
	return func(r *round, s step) (func() error, error) {
		first := r.victim(s)
		if s.dice%2 == 0 {
			first.Kill()
		} else if err := r.CutPower(r.disks, first.ID); err != nil {
			return nil, err
		}
		r.down = first.ID
		if err := r.awaitProgress(); err != nil {
			return nil, err
		}
		time.Sleep(time.Second + s.lull)
		s.nodes = s.nodes[1:]
		end, err := then(r, s)
		return func() error {
			err := errors.Join(end(), r.awaitProgress())
			r.down = 0
			return errors.Join(err, first.Launch())
		}, err
	}
}

// lastCopy is the power cut that plain Raft does not survive. Three replicas commit records in memory. Two of them
// lose those, and meet again while the third is paused.
func (r *round) lastCopy(s step) (func() error, error) {
	keeps, forget := r.victim(s), s.nodes[1:replicaCount]
	time.Sleep(s.hold) // for an unsynced tail
	r.Pause(s.nodes[:replicaCount]...)
	err := r.cutPowerOf(forget)
	for _, node := range forget {
		err = errors.Join(err, r.Node(node).Launch())
	}
	time.Sleep(2 * time.Second) // with the hold, time for an election that must not succeed
	return func() error { keeps.Resume(); return nil }, err
}
