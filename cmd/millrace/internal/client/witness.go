package client

import (
	"github.com/urfave/cli/v2"

	"millrace/broker/admin"
	"millrace/broker/metadata"
	"millrace/broker/placement"
	"millrace/cmd/millrace/internal/output"
)

// LackingWitnesses lists the partitions of a topic, or of all, that have two replicas and survive no failure.
// Before the cluster version that has witnesses, that is all of them, and an older node lists none. It then gives
// one reason for all instead.
func LackingWitnesses(c *cli.Context, topic string) (partitions []admin.Partition, all *admin.NoWitness, err error) {
	_, status, err := ConnectOperator(c)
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

// WarnOfNoWitness follows a command that has made partitions of two replicas. It leaves out a witness that is on its way.
func WarnOfNoWitness(c *cli.Context, topic string) {
	partitions, all, _ := LackingWitnesses(c, topic) // the command has worked, and its user may have no right to the status
	if all != nil {
		partitions = []admin.Partition{{NoWitness: all}}
	}
	for _, p := range partitions {
		if p.NoWitness.Lasting {
			output.Notef("warning: a partition of two replicas survives no failure here: %s", p.NoWitness.Why)
			return
		}
	}
}
