package topiccmd

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/urfave/cli/v2"

	"millrace/broker/admin"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/output"
	"millrace/internal/position"
)

// Scripts rely on the JSON of these types: add fields, and never rename or remove one.
type (
	topicSummary struct {
		Name       string `json:"name"`
		Partitions int    `json:"partition_count"`
		Replicas   int    `json:"replication_factor"`
	}
	topicDescription struct {
		Name       string                 `json:"name"`
		ID         string                 `json:"id"`
		Partitions []partitionDescription `json:"partitions"`
	}
	partitionDescription struct {
		Partition   int32   `json:"partition"`
		Leader      int32   `json:"leader"`
		LeaderEpoch int32   `json:"leader_epoch"`
		Replicas    []int32 `json:"replicas"`
		InSync      []int32 `json:"in_sync"`
		Offline     []int32 `json:"offline,omitempty"`
		StartOffset *int64  `json:"start_offset"` // nil while the partition is out of reach
		EndOffset   *int64  `json:"end_offset"`

		NoWitness *admin.NoWitness `json:"no_witness,omitempty"`
	}
)

func listCommand() *cli.Command {
	return &cli.Command{
		Name:        "list",
		Usage:       "list the topics",
		Description: cmdline.Examples("millrace topic list", "millrace topic list --json | jq -r '.[].name'"),
		Flags:       []cli.Flag{client.BrokersFlag(), cmdline.JSONFlag()},
		Before:      cmdline.NoArguments,
		Action:      client.Action(listTopics),
	}
}

func listTopics(c *cli.Context, cl *client.Client) error {
	topics, err := cl.Admin.ListTopics(c.Context)
	if err != nil {
		return fmt.Errorf("list the topics: %w", err)
	}
	summaries := []topicSummary{}
	rows := output.Table{{"TOPIC", "PARTITIONS", "REPLICAS"}}
	for _, topic := range topics.Sorted() {
		s := topicSummary{Name: topic.Topic, Partitions: len(topic.Partitions), Replicas: topic.Partitions.NumReplicas()}
		summaries = append(summaries, s)
		rows.Add(s.Name, s.Partitions, s.Replicas)
	}
	return cmdline.Print(c, summaries, rows)
}

func describeCommand() *cli.Command {
	return &cli.Command{
		Name:        "describe",
		Usage:       "show a topic's partitions and their offsets",
		ArgsUsage:   "TOPIC",
		Description: cmdline.Examples("millrace topic describe orders", "millrace topic describe orders --json"),
		Flags:       []cli.Flag{client.BrokersFlag(), cmdline.JSONFlag()},
		Action:      describeTopic,
	}
}

// describeTopic prints the partitions, and then fails if the offsets of any could not be listed.
func describeTopic(c *cli.Context) error {
	return client.WithTopic(c, func(cl *client.Client, topic kadm.TopicDetail) error {
		ranges, failure := cl.CheckedRanges(c.Context, topic, nil)
		description := describe(topic, ranges)
		if slices.ContainsFunc(description.Partitions, func(p partitionDescription) bool { return len(p.Replicas) == 2 }) {
			description.noteWitnesses(c)
		}
		return cmp.Or(cmdline.Print(c, description, description.table()), failure)
	})
}

func describe(topic kadm.TopicDetail, ranges []position.Range) topicDescription {
	// Kafka's tools print an id in this alphabet.
	description := topicDescription{Name: topic.Topic, ID: base64.RawURLEncoding.EncodeToString(topic.ID[:])}
	for _, e := range ranges {
		p := topic.Partitions[e.Partition]
		described := partitionDescription{
			Partition: p.Partition, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch,
			// Empty lists are [] in JSON, never null.
			Replicas: append([]int32{}, p.Replicas...), InSync: append([]int32{}, p.ISR...), Offline: p.OfflineReplicas,
		}
		if e.Err == nil {
			described.StartOffset, described.EndOffset = &e.Start, &e.End
		}
		description.Partitions = append(description.Partitions, described)
	}
	return description
}

func (d topicDescription) table() output.Table {
	rows := output.Table{{"PARTITION", "LEADER", "EPOCH", "REPLICAS", "IN-SYNC", "START", "END"}}
	for _, p := range d.Partitions {
		rows.Add(p.Partition, output.NodesCell(p.Leader), p.LeaderEpoch, output.NodesCell(p.Replicas...), output.NodesCell(p.InSync...),
			output.OffsetCell(p.StartOffset), output.OffsetCell(p.EndOffset))
	}
	return rows
}

// noteWitnesses marks the partitions that have two replicas and no witness, and warns of how many there are for each
// reason.
func (d topicDescription) noteWitnesses(c *cli.Context) {
	partitions, all, err := client.PartitionsWithoutWitness(c, d.Name)
	if err != nil {
		output.Notef("cannot tell whether its partitions of two replicas have witnesses: %v", err)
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
		output.Notef("warning: %s of two replicas would survive no failure: %s", output.Plural(counts[why], "partition"), why)
	}
}
