//go:build linux

package main

import (
	"errors"
	"slices"
	"time"

	"millrace/test/torture/history"
)

func (f *fault) killContainer() (func() error, error) {
	return f.victim.Launch, f.cluster.disks[f.victim.ID].KillContainer(f.victim)
}

// cutPower takes the power of some nodes at the same moment.
func cutPower(count int) injector {
	return func(f *fault) (func() error, error) {
		victims := f.victims(count)
		return func() (err error) {
			random := f.rand()
			for _, node := range victims {
				err = errors.Join(err, f.cluster.Node(node).Launch())
				time.Sleep(time.Duration(random.IntN(200*count)) * time.Millisecond) // the best log may come last
			}
			return err
		}, f.cutPowerOf(victims)
	}
}

// blackOut cuts the power of enough nodes to take every replica of some partitions, and records which those are.
func blackOut(count int) injector {
	return func(f *fault) (func() error, error) {
		affected, err := f.round.partitionsWithin(f.victims(count))
		if err != nil {
			return nil, err
		}
		time.Sleep(f.hold) // for an unsynced tail, since the start of a node syncs
		openGate := func() {}
		if after := f.rand().IntN(fillSteps + 1); after < fillSteps { // otherwise the cut may meet a commit
			openGate = f.round.clients.gate.close(after)
			time.Sleep(10 * writePause) // for the transactions to reach it
		}
		restore, err := cutPower(count)(f)
		if err != nil {
			openGate()
			return nil, err
		}
		for _, p := range affected {
			f.round.history.add(history.Event{Op: history.Blackout, Partition: p})
		}
		return func() error {
			defer openGate()
			return errors.Join(restore(), f.cluster.awaitHealthy())
		}, nil
	}
}

// whileDown takes one node down, lets the clients write without it, and then injects the fault into others. They
// must go on writing before the first is back.
func whileDown(then injector) injector {
	return func(f *fault) (func() error, error) {
		first := f.victim
		if f.seed%2 == 0 {
			first.Kill()
		} else if err := f.cluster.CutPower(f.cluster.disks, first.ID); err != nil {
			return nil, err
		}
		f.cluster.down = first.ID
		if err := f.round.awaitProgress(); err != nil {
			return nil, err
		}
		time.Sleep(time.Second + f.delay)
		f.nodes, f.victim = f.nodes[1:], f.cluster.Node(f.nodes[1])
		end, err := then(f)
		return func() error {
			err := errors.Join(end(), f.round.awaitProgress())
			f.cluster.down = 0
			return errors.Join(err, first.Launch())
		}, err
	}
}

// lastCopy is the power cut that plain Raft does not survive. Three replicas commit records in memory. Two of them
// lose those, and meet again while the third is paused.
func (f *fault) lastCopy() (func() error, error) {
	keeps, forget := f.victim, f.nodes[1:replicaCount]
	time.Sleep(f.hold) // for an unsynced tail
	f.cluster.Pause(f.nodes[:replicaCount]...)
	err := f.cutPowerOf(forget)
	for _, node := range forget {
		err = errors.Join(err, f.cluster.Node(node).Launch())
	}
	time.Sleep(2 * time.Second) // with the hold, time for an election that must not succeed
	return func() error { keeps.Resume(); return nil }, err
}

// cutPowerOf cuts the nodes' power, and records a blackout of each partition of two replicas that has both on them.
func (f *fault) cutPowerOf(nodes []int) error {
	err := f.cluster.CutPower(f.cluster.disks, nodes...)
	for _, d := range f.round.pairs {
		if slices.Contains(nodes, int(d.Replicas[0])) && slices.Contains(nodes, int(d.Replicas[1])) {
			f.round.history.add(history.Event{Op: history.Blackout, Partition: history.Partition{Topic: d.Topic, Number: d.Partition}})
		}
	}
	return err
}
