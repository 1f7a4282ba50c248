//go:build linux

package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/test/rig"
)

// widePartitions are enough for every node to be backlogged with elections.
const widePartitions = 2000

func (s step) diskCalls() rig.DiskCalls {
	return []rig.DiskCalls{rig.Syncs, rig.WritesAndSyncs}[s.dice%2]
}

// hangDisk lasts until the clients have gone on without the victim.
func (r *round) hangDisk(s step) (func() error, error) {
	if err := r.settle(); err != nil {
		return nil, err
	}
	release, err := r.victim(s).DelayDisk(s.diskCalls(), rig.Hang)
	if err != nil {
		return nil, err
	}
	r.down = s.nodes[0]
	return func() error {
		defer release()
		err := r.awaitProgress()
		r.down = 0
		return err
	}, nil
}

// slowDisk delays calls by amounts on both sides of the one at which a node gives up on its disk.
func (r *round) slowDisk(s step) (func() error, error) {
	release, err := r.victim(s).DelayDisk(s.diskCalls(), time.Duration(20+s.rand().IntN(2000))*time.Millisecond)
	return func() error {
		time.Sleep(2 * s.hold)
		release()
		return nil
	}, err
}

// starve lets the victim run for a few milliseconds at a time, as a tight processor quota would.
func (r *round) starve(s step) (func() error, error) {
	ctx, cancel := context.WithCancel(context.Background())
	b, dice := r.victim(s), s.rand()
	var starving sync.WaitGroup
	starving.Go(func() {
		for rest(ctx, time.Duration(1+dice.IntN(20))*time.Millisecond) {
			b.Pause()
			rest(ctx, time.Duration(50+dice.IntN(600))*time.Millisecond)
			b.Resume()
		}
	})
	return func() error {
		cancel()
		starving.Wait()
		return nil
	}, nil
}

// wideTopic pauses two nodes while a topic's partitions elect their first leaders. All must then settle.
func (r *round) wideTopic(s step) (func() error, error) {
	name := r.name + "-wide"
	err := insist(name+" exists", func(ctx context.Context) error {
		_, err := r.admin.CreateTopic(ctx, widePartitions, replicaCount, nil, name)
		return unlessIs(err, kerr.TopicAlreadyExists)
	})
	if err != nil {
		return nil, err
	}
	r.Pause(s.victims(2)...)
	return func() error {
		for _, node := range s.victims(2) {
			r.Node(node).Resume()
		}
		return errors.Join(r.settle(), r.deleteTopic(name))
	}, nil
}
