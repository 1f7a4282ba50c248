package main

import (
	"maps"
	"slices"

	"github.com/urfave/cli/v2"

	"millrace/broker/admin"
	"millrace/broker/metadata"
	"millrace/broker/placement"
)

// lackingWitnesses lists the partitions of a topic, or of all, that have two replicas and survive no failure.
// Before the cluster version that has witnesses, that is all of them, and an older node lists none. It then gives
// one reason for all instead.
func lackingWitnesses(c *cli.Context, topic string) (partitions []admin.Partition, all *admin.NoWitness, err error) {
	_, status, err := operate(c)
	if err != nil {
		return nil, nil, err
	}
	if status.Version < metadata.DurableVersion {
		return nil, &admin.NoWitness{Why: placement.NeedsUpgrade, Lasting: true}, nil
	}
	for _, p := range status.Partitions {
		if p.NoWitness != nil && (topic == "" || p.Topic == topic) {
			partitions = append(partitions, p)
		}
	}
	return partitions, nil, nil
}

// warnOfNoWitness follows a command that has made partitions of two replicas. It leaves out a witness that is on its way.
func warnOfNoWitness(c *cli.Context, topic string) {
	partitions, all, _ := lackingWitnesses(c, topic) // the command has worked, and its user may have no right to the status
	if all != nil {
		partitions = []admin.Partition{{NoWitness: all}}
	}
	for _, p := range partitions {
		if p.NoWitness.Lasting {
			notify("warning: a partition of two replicas survives no failure here: %s", p.NoWitness.Why)
			return
		}
	}
}

// noteWitnesses marks the partitions that survive no failure, and says how many there are for each reason.
func (d topicDescription) noteWitnesses(c *cli.Context) {
	partitions, all, err := lackingWitnesses(c, d.Name)
	if err != nil {
		notify("cannot tell whether its partitions of two replicas have witnesses: %v", err)
	}
	for _, p := range d.Partitions {
		if all != nil && len(p.Replicas) == 2 {
			partitions = append(partitions, admin.Partition{Partition: p.Partition, NoWitness: all})
		}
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
