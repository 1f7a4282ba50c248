package main

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/urfave/cli/v2"

	"millrace/broker/admin"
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
		Description: examples("millrace topic list", "millrace topic list --json | jq -r '.[].name'"),
		Flags:       []cli.Flag{brokersFlag(), jsonFlag("print JSON")},
		Before:      noArguments,
		Action:      listTopics,
	}
}

func listTopics(c *cli.Context) error {
	cl, err := connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	topics, err := cl.admin.ListTopics(c.Context)
	if err != nil {
		return fmt.Errorf("list the topics: %w", err)
	}
	summaries := []topicSummary{}
	rows := table{{"TOPIC", "PARTITIONS", "REPLICAS"}}
	for _, topic := range topics.Sorted() {
		s := topicSummary{Name: topic.Topic, Partitions: len(topic.Partitions), Replicas: topic.Partitions.NumReplicas()}
		summaries = append(summaries, s)
		rows = append(rows, []any{s.Name, s.Partitions, s.Replicas})
	}
	if c.Bool("json") {
		return writeJSON(os.Stdout, summaries)
	}
	return rows.write(os.Stdout)
}

func describeCommand() *cli.Command {
	return &cli.Command{
		Name:        "describe",
		Usage:       "show a topic's partitions and their offsets",
		ArgsUsage:   "TOPIC",
		Description: examples("millrace topic describe orders", "millrace topic describe orders --json"),
		Flags:       []cli.Flag{brokersFlag(), jsonFlag("print JSON")},
		Action:      describeTopic,
	}
}

// describeTopic prints what it can learn, and then fails if that was not everything.
func describeTopic(c *cli.Context) error {
	return withTopic(c, func(cl *client, topic kadm.TopicDetail) error {
		extents, failure := cl.knownExtents(c.Context, topic, nil)
		description := describe(topic, extents)
		if slices.ContainsFunc(description.Partitions, func(p partitionDescription) bool { return len(p.Replicas) == 2 }) {
			description.noteWitnesses(c)
		}
		if c.Bool("json") {
			return cmp.Or(writeJSON(os.Stdout, description), failure)
		}
		return cmp.Or(description.table().write(os.Stdout), failure)
	})
}

func describe(topic kadm.TopicDetail, extents []extent) topicDescription {
	// Kafka's tools print an id in this alphabet.
	description := topicDescription{Name: topic.Topic, ID: base64.RawURLEncoding.EncodeToString(topic.ID[:])}
	for _, e := range extents {
		p := topic.Partitions[e.partition]
		described := partitionDescription{
			Partition: p.Partition, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch,
			// Empty lists are [] in JSON, never null.
			Replicas: append([]int32{}, p.Replicas...), InSync: append([]int32{}, p.ISR...), Offline: p.OfflineReplicas,
		}
		if e.err == nil {
			described.StartOffset, described.EndOffset = &e.start, &e.end
		}
		description.Partitions = append(description.Partitions, described)
	}
	return description
}

func (d topicDescription) table() table {
	rows := table{{"PARTITION", "LEADER", "EPOCH", "REPLICAS", "IN-SYNC", "START", "END"}}
	for _, p := range d.Partitions {
		rows = append(rows, []any{
			p.Partition, nodesCell(p.Leader), p.LeaderEpoch, nodesCell(p.Replicas...), nodesCell(p.InSync...),
			offsetCell(p.StartOffset), offsetCell(p.EndOffset),
		})
	}
	return rows
}

func nodesCell[ID ~int32](nodes ...ID) string {
	var ids []string
	for _, node := range nodes {
		if node >= 0 {
			ids = append(ids, strconv.Itoa(int(node)))
		}
	}
	return cmp.Or(strings.Join(ids, ","), "-")
}

func offsetCell(offset *int64) string {
	if offset == nil {
		return "-"
	}
	return strconv.FormatInt(*offset, 10)
}
