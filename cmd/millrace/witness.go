package main

import (
	"maps"
	"slices"

	"github.com/urfave/cli/v2"

	"millrace/broker/admin"
)

// lackingWitnesses lists the partitions of a topic, or of all, that have two replicas and survive no failure.
func lackingWitnesses(c *cli.Context, topic string) (partitions []admin.Partition, err error) {
	_, status, err := operate(c)
	if err != nil {
		return nil, err
	}
	for _, p := range status.Partitions {
		if p.NoWitness != nil && (topic == "" || p.Topic == topic) {
			partitions = append(partitions, p)
		}
	}
	return partitions, nil
}

// warnOfNoWitness follows a command that has made partitions of two replicas. It leaves out a witness that is on its way.
func warnOfNoWitness(c *cli.Context, topic string) {
	partitions, _ := lackingWitnesses(c, topic) // the command has worked, and its user may have no right to the status
	for _, p := range partitions {
		if p.NoWitness.Lasting {
			notify("warning: a partition of two replicas survives no failure here: %s", p.NoWitness.Why)
			return
		}
	}
}

// noteWitnesses marks the partitions that survive no failure, and says how many there are for each reason.
func (d topicDescription) noteWitnesses(c *cli.Context) {
	partitions, err := lackingWitnesses(c, d.Name)
	if err != nil {
		notify("cannot tell whether its partitions of two replicas have witnesses: %v", err)
	}
	byNumber, counts := map[int32]*admin.NoWitness{}, map[string]int{}
	for _, p := range partitions {
		byNumber[p.Partition] = p.NoWitness
		counts[p.NoWitness.Why]++
	}
	for i := range d.Partitions {
		d.Partitions[i].NoWitness = byNumber[d.Partitions[i].Partition]
	}
	for _, why := range slices.Sorted(maps.Keys(counts)) {
		notify("warning: %s of two replicas would survive no failure: %s", plural(counts[why], "partition"), why)
	}
}
