//go:build linux

package main

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"millrace/test/torture/history"
)

// pairNodes lists the nodes that may hold the partitions of two replicas. While a companion has one replica away, the
// other has the only copy, so its disk must not be harmed then.
func pairNodes(steps []step) (nodes []int32) {
	harms := func(s step) bool { return s.harms && s.amid != nil }
	if slices.ContainsFunc(steps, harms) && slices.ContainsFunc(steps, func(s step) bool { return s.name == membership }) {
		return nil // its rebalance may move them anywhere
	}
	for node := 1; node <= nodeCount; node++ {
		if !slices.ContainsFunc(steps, func(s step) bool { return harms(s) && s.nodes[0] == node }) {
			nodes = append(nodes, int32(node))
		}
	}
	return nodes
}

// locatePairs needs a cluster in which nothing moves. Companions leave these partitions where they are.
func (r *round) locatePairs() error {
	topics, err := r.placements()
	r.pairs = nil
	topics.EachPartition(func(d kadm.PartitionDetail) {
		if len(d.Replicas) == 2 {
			r.pairs = append(r.pairs, d)
		}
	})
	return err
}

// cutPowerOf records a blackout of each partition of two replicas that has both on the nodes.
func (r *round) cutPowerOf(nodes []int) error {
	err := r.CutPower(r.disks, nodes...)
	for _, d := range r.pairs {
		if slices.Contains(nodes, int(d.Replicas[0])) && slices.Contains(nodes, int(d.Replicas[1])) {
			r.record(history.Event{Op: history.Blackout, Partition: history.Partition{Topic: d.Topic, Number: d.Partition}})
		}
	}
	return err
}
