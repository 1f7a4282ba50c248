//go:build compat

package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"millrace/test/interop"
	"millrace/test/rig"
)

// TestStockTools runs the classes behind the scripts in Apache Kafka's bin directory.
func TestStockTools(t *testing.T) {
	// The least that Kafka allows, so that the performance test fills several segments.
	b := interop.StartBroker(t, rig.Options{Settings: map[string]string{"log.segment.bytes": "1048576"}})
	k := tools{b}
	t.Run("topics", k.topics)
	t.Run("configs, and topics --describe", k.configs)
	t.Run("console producer and consumer", k.console)
	t.Run("verifiable-producer, get-offsets and delete-records", k.offsets)
	t.Run("consumer-groups, and the console consumer in a group", k.groups)
	t.Run("broker-api-versions", k.apiVersions)
	t.Run("cluster", k.cluster)
	t.Run("both perf-tests, and dump-log", k.performance) // last, since it stops the broker
}

type tools struct{ broker *rig.Broker }

// run returns the lines that a tool printed. Some tools report a failure and still exit with
// status 0, so every caller checks the lines or the effect.
func (k tools) run(t *testing.T, class, input string, args ...string) []string {
	t.Helper()
	printed, err := java(t, "org.apache.kafka.tools."+class).run(interop.Context(t), []byte(input),
		append(args, "--bootstrap-server", k.broker.Addr)...)
	if err != nil {
		t.Fatal(err)
	}
	if printed.stderr != "" {
		t.Logf("%s: %s", class, tail(printed.stderr))
	}
	return strings.Split(strings.TrimSpace(printed.stdout), "\n")
}

func wantLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("the tool printed %q, want %q", got, want)
	}
}

func wantMatch(t *testing.T, got []string, pattern string) {
	t.Helper()
	if !slices.ContainsFunc(got, regexp.MustCompile(pattern).MatchString) {
		t.Fatalf("no line matches %q in:\n%s", pattern, strings.Join(got, "\n"))
	}
}

func (k tools) topics(t *testing.T) {
	const topic = "managed"
	client := interop.Connect(t, k.broker)
	awaitPartitions := func(want int) {
		t.Helper()
		interop.Await(t, func() error {
			listed, err := kadm.NewClient(client).ListTopics(t.Context())
			if got := len(listed[topic].Partitions); err == nil && got != want {
				return fmt.Errorf("%s has %d partitions, want %d", topic, got, want)
			}
			return err
		})
	}
	wantLines(t, k.run(t, "TopicCommand", "", "--create", "--topic", topic, "--partitions", "2",
		"--config", "retention.ms=86400000"), "Created topic managed.")
	awaitPartitions(2)
	wantMatch(t, k.run(t, "TopicCommand", "", "--list"), "^managed$")
	k.run(t, "TopicCommand", "", "--alter", "--topic", topic, "--partitions", "5")
	awaitPartitions(5)
	k.run(t, "TopicCommand", "", "--delete", "--topic", topic)
	awaitPartitions(0)
}

// console leaves the topic to be created by its first use, as in a first session with a broker.
func (k tools) console(t *testing.T) {
	lines := []string{"colour:red\tfirst\tone", "colour:green,size:9\tsecond\ttwo", "colour:blue\tthird\tthree"}
	k.run(t, "ConsoleProducer", strings.Join(lines, "\n")+"\n", "--topic", "console",
		"--reader-property", "parse.key=true", "--reader-property", "parse.headers=true")
	wantLines(t, k.run(t, "consumer.ConsoleConsumer", "", "--topic", "console",
		"--partition", "0", "--offset", "earliest", "--max-messages", "3",
		"--formatter-property", "print.key=true", "--formatter-property", "print.headers=true"), lines...)
}

func (k tools) offsets(t *testing.T) {
	const topic, count, firstMillis = "verified", 100, 1_600_000_000_000
	interop.CreateTopic(t, k.broker, topic, 1)
	events, err := decodeLines[struct {
		Name, Value string
		Offset      int
	}](strings.Join(k.run(t, "VerifiableProducer", "", "--topic", topic, "--max-messages", strconv.Itoa(count),
		"--message-create-time", strconv.Itoa(firstMillis)), "\n"))
	if err != nil {
		t.Fatal(err)
	}
	acknowledged := 0
	for _, event := range events {
		if event.Name == "producer_send_success" && event.Value == strconv.Itoa(event.Offset) {
			acknowledged++
		}
	}
	if acknowledged != count {
		t.Fatalf("%d of %d records were acknowledged at their own offsets: %+v", acknowledged, count, events)
	}

	offsetAt := func(time string) []string {
		return k.run(t, "GetOffsetShell", "", "--topic", topic, "--time", time)
	}
	wantLines(t, offsetAt("latest"), "verified:0:100")
	wantLines(t, offsetAt(strconv.Itoa(firstMillis-1)), "verified:0:0")

	file := filepath.Join(t.TempDir(), "offsets.json")
	request := `{"version": 1, "partitions": [{"topic": "verified", "partition": 0, "offset": 40}]}`
	if err := os.WriteFile(file, []byte(request), 0o600); err != nil {
		t.Fatal(err)
	}
	wantMatch(t, k.run(t, "DeleteRecordsCommand", "", "--offset-json-file", file), `verified-0\s+low_watermark: 40$`)
	wantLines(t, offsetAt("earliest"), "verified:0:40")
	wantLines(t, k.run(t, "consumer.ConsoleConsumer", "", "--topic", topic,
		"--partition", "0", "--offset", "earliest", "--max-messages", "2"), "40", "41")
}

func (k tools) apiVersions(t *testing.T) {
	lines := k.run(t, "BrokerApiVersionsCommand", "")
	wantMatch(t, lines, "^"+regexp.QuoteMeta(k.broker.Addr)+` \(id: \d+ `)
	wantMatch(t, lines, `Produce\(0\): 0 to 13 \[usable: 13\]`)
	wantMatch(t, lines, `Fetch\(1\): \d+ to 18 \[usable: 18\]`)
}

func (k tools) cluster(t *testing.T) {
	metadata, err := kadm.NewClient(interop.Connect(t, k.broker)).BrokerMetadata(interop.Context(t))
	if err != nil || metadata.Cluster == "" {
		t.Fatalf("Metadata gave the cluster id %q: %v", metadata.Cluster, err)
	}
	wantLines(t, k.run(t, "ClusterTool", "", "cluster-id"), "Cluster ID: "+metadata.Cluster)
}

func (k tools) performance(t *testing.T) {
	const count = 5000
	p := interop.Partition{Topic: "performance"}
	interop.CreateTopic(t, k.broker, p.Topic, 1)
	wantMatch(t, k.run(t, "ProducerPerformance", "", "--topic", p.Topic, "--num-records", strconv.Itoa(count),
		"--record-size", "1024", "--throughput", "-1"), fmt.Sprintf("^%d records sent, .* 99.9th", count))
	wantMatch(t, k.run(t, "ConsumerPerformance", "", "--topic", p.Topic, "--num-records", strconv.Itoa(count)), fmt.Sprintf(", %d, ", count))
	checkDump(t, k.broker, map[interop.Partition]int{p: count})
	if files := segmentFiles(t, k.broker, p); len(files) < 5 {
		t.Errorf("5 MB of records are in %d segments of 1 MiB: %q", len(files), files)
	}
}
