//go:build compat

package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/interop"
	"millrace/test/rig"
)

// TestStockToolsOnACluster takes one partition from one replica to three, and then changes its leader.
func TestStockToolsOnACluster(t *testing.T) {
	cluster, err := rig.StartCluster(rig.ClusterOptions{Nodes: 3, Options: rig.Options{
		Kind: rig.Target(), Dir: t.TempDir(), Settings: map[string]string{"auto.leader.rebalance.enable": "false"},
		JVMFlags: rig.QuickJVM,
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	const topic = "moved"
	k := tools{cluster.Node(2)}
	interop.CreateTopic(t, k.broker, topic, 1)
	client := interop.Connect(t, k.broker)
	if err := client.ProduceSync(interop.Context(t), &kgo.Record{Topic: topic, Value: []byte("x")}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	await := func(holds func(kadm.PartitionDetail) bool) (p kadm.PartitionDetail) {
		t.Helper()
		interop.Await(t, func() error {
			fresh := interop.Connect(t, k.broker) // a client caches metadata
			defer fresh.Close()
			listed, err := kadm.NewClient(fresh).ListTopics(t.Context(), topic)
			p = listed[topic].Partitions[0]
			if err == nil && !holds(p) {
				return fmt.Errorf("the partition is %+v", p)
			}
			return err
		})
		return p
	}
	first := await(func(p kadm.PartitionDetail) bool { return p.Leader > 0 }).Leader
	replicas := []int32{first%3 + 1, (first+1)%3 + 1, first}
	reassign := func(flag, content string, args ...string) []string {
		file := filepath.Join(t.TempDir(), "input.json")
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return k.run(t, "reassign.ReassignPartitionsCommand", "", append(args, flag, file)...)
	}

	wantMatch(t, reassign("--topics-to-move-json-file", `{"version":1,"topics":[{"topic":"moved"}]}`, "--generate", "--broker-list", "1,2,3"),
		"^Proposed partition reassignment")
	plan := fmt.Sprintf(`{"version":1,"partitions":[{"topic":"moved","partition":0,"replicas":[%d,%d,%d]}]}`, replicas[0], replicas[1],
		replicas[2])
	wantMatch(t, reassign("--reassignment-json-file", plan, "--execute", "--throttle", "10000000"),
		"^Successfully started partition reassignment for moved-0")
	await(func(p kadm.PartitionDetail) bool { return slices.Equal(p.Replicas, replicas) && len(p.ISR) == 3 })
	interop.Await(t, func() error {
		if lines := k.run(t, "reassign.ReassignPartitionsCommand", "", "--list"); lines[0] != "No partition reassignments found." {
			return fmt.Errorf("the tool printed %q", lines)
		}
		return nil
	})
	wantMatch(t, reassign("--reassignment-json-file", plan, "--verify"), "^Reassignment of partition moved-0 is completed")

	wantMatch(t, k.run(t, "LeaderElectionCommand", "", "--election-type", "preferred", "--all-topic-partitions"),
		`^Successfully completed .* moved-0`)
	await(func(p kadm.PartitionDetail) bool { return p.Leader == replicas[0] })

	dirs := strings.Join(k.run(t, "LogDirsCommand", "", "--describe", "--topic-list", topic), "\n")
	if strings.Count(dirs, `"partition":"moved-0"`) != 3 || strings.Contains(dirs, `"size":0`) {
		t.Errorf("want three replicas with records in:\n%s", dirs)
	}

	quorum := func(flag string) []string { // this tool takes the address ahead of its command
		printed, err := java(t, "org.apache.kafka.tools.MetadataQuorumCommand").run(interop.Context(t), nil, "--bootstrap-server",
			k.broker.Addr, "describe", flag)
		if err != nil {
			t.Fatal(err)
		}
		return strings.Split(printed.stdout, "\n")
	}
	status := quorum("--status")
	wantMatch(t, status, `^LeaderId:\s+[123]$`)
	wantMatch(t, status, `^CurrentVoters:.*CONTROLLER://`+cluster.Node(3).PeerAddr)
	wantMatch(t, quorum("--replication"), `^[123]\s.*\sFollower`)
}
