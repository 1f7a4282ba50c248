package kafkadir

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
	"millrace/broker/metadata"
	"millrace/protocol/batch"
	"millrace/test/interop"
	"millrace/test/rig"
)

func runMillrace(t *testing.T, args ...string) string {
	t.Helper()
	binary, err := rig.Binary()
	must(t, err)
	output, err := exec.CommandContext(interop.Context(t), binary, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%q ended with %v:\n%s", args, err, output)
	}
	return string(output)
}

func importAndRun(t *testing.T, n node, settings map[string]string) *rig.Broker {
	b, err := rig.Prepare(rig.Options{Kind: rig.Millrace, Dir: t.TempDir(), Settings: settings})
	must(t, err)
	runMillrace(t, "import", "kafka", "--from", n.path, "--data-dir", b.DataDir)
	must(t, b.Run())
	t.Cleanup(b.Kill)
	return b
}

func TestImportDeletesNothingUntilCleanupIsResumed(t *testing.T) {
	t.Parallel()
	monthAgo := time.Now().AddDate(0, -1, 0)
	old := func(offset int, key, value []byte) []byte {
		var builder batch.Builder
		builder.Add(key, value)
		b, _ := builder.Finish(monthAgo.UnixMilli())
		return stamped(b, offset)
	}
	oldCommit := func(offset int, topic string) []byte {
		value := kmsg.OffsetCommitValue{Version: 3, Offset: 1, LeaderEpoch: -1, CommitTimestamp: monthAgo.UnixMilli()}
		return old(offset, record.Key{Kind: record.KindOffset, Group: "away", Name: topic}.Encode(), value.AppendTo(nil))
	}
	// The groups' topic lacks its usual policy, so that retention would take it too.
	n := newNode(t, 1, newTopic("kept"), newPartition("kept", 0, 1), newTopic("resumed"), newPartition("resumed", 0, 1),
		newTopic(metadata.OffsetsTopic), newPartition(metadata.OffsetsTopic, 0, 1))
	n.segment("kept-0", 0, old(0, nil, []byte("v")))
	n.segment("resumed-0", 0, old(0, nil, []byte("v")))
	n.segment(metadata.OffsetsTopic+"-0", 0, oldCommit(0, "kept"), oldCommit(1, "resumed"))
	b := importAndRun(t, n, map[string]string{
		"log.retention.check.interval.ms": "20", "log.sync.interval.ms": "20", "offsets.retention.check.interval.ms": "20",
	})
	ctx, client := interop.Context(t), interop.Connect(t, b)
	admin := kadm.NewClient(client)
	start := func(topic string) int64 {
		offsets, err := admin.ListStartOffsets(ctx, topic)
		must(t, err)
		must(t, offsets.Error())
		return offsets[topic][0].Offset
	}
	awaitRetention := func(topic string) {
		interop.Await(t, func() error {
			if start(topic) == 0 {
				return fmt.Errorf("%s has its old record", topic)
			}
			return nil
		})
	}
	expectKept := func() {
		t.Helper()
		offsets, err := admin.FetchOffsets(ctx, "away")
		must(t, err)
		if start("kept") != 0 || start(metadata.OffsetsTopic) != 0 || offsets["kept"][0].At != 1 {
			t.Fatalf("the topic starts at %d, and the group has the offsets %v", start("kept"), offsets)
		}
	}

	// A new topic is not held, and shows that retention has run.
	interop.CreateTopic(t, b, "new", 1)
	must(t, client.ProduceSync(ctx, &kgo.Record{Topic: "new", Timestamp: monthAgo}).FirstErr())
	awaitRetention("new")
	expectKept()

	runMillrace(t, "topic", "resume-cleanup", "resumed", "--brokers", b.Addr)
	awaitRetention("resumed")
	interop.Await(t, func() error {
		offsets, err := admin.FetchOffsets(ctx, "away")
		if _, has := offsets.Lookup("resumed", 0); has {
			return fmt.Errorf("the group has the offsets %v", offsets)
		}
		return err
	})
	expectKept()
}

func TestPinnedMinimumOfReplicasYieldsToTheNode(t *testing.T) {
	t.Parallel()
	const name = "min.insync.replicas"
	b := importAndRun(t, orders(t, setting(brokerResource, "", name, "1")), map[string]string{name: "2"})
	shown := runMillrace(t, "topic", "settings", "orders", "--json", "--brokers", b.Addr)
	if !strings.Contains(shown, `{"name":"min.insync.replicas","value":"2","source":"start"}`) {
		t.Errorf("the topic's settings are %s", shown)
	}
	s, _, err := preflight(orders(t, setting(brokerResource, "", name, "2")))
	must(t, err)
	if s.State.Settings[metadata.AllNodes][name] != "2" {
		t.Errorf("a higher minimum became %v", s.State.Settings)
	}
}
