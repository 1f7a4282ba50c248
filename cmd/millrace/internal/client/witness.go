package client

import (
	"github.com/urfave/cli/v2"

	"millrace/broker/admin"
	"millrace/broker/metadata"
	"millrace/broker/placement"
	"millrace/cmd/millrace/internal/output"
)

// PartitionsWithoutWitness lists the partitions that have two replicas and no witness, and so survive no failure. An
// empty topic means all topics. Until the cluster is upgraded to a version with witnesses, that is true of every
// partition with two replicas, and all gives the reason in place of a list.
func PartitionsWithoutWitness(c *cli.Context, topic string) (partitions []admin.Partition, all *admin.NoWitness, err error) {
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

// WarnOfNoWitness warns if a command has left partitions with two replicas that will not get a witness.
func WarnOfNoWitness(c *cli.Context, topic string) {
	partitions, all, _ := PartitionsWithoutWitness(c, topic) // the user may not be allowed to see the status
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
