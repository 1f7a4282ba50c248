package broker

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"millrace/broker/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testOptions(dir string) Options {
	settings := config.Default()
	settings.DataDir, settings.Listen, settings.HTTPListen = dir, "127.0.0.1:0", ""
	settings.Topic.SegmentBytes, settings.Topic.RetentionMillis = 64<<10, -1
	return Options{Config: settings, Logger: zerolog.Nop()}
}

// running is a broker in this process, with a client.
type running struct {
	*Broker
	t      *testing.T
	ctx    context.Context
	client *kgo.Client
	admin  *kadm.Client
}

func run(t *testing.T, options Options) running {
	t.Helper()
	b, err := Start(options)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0))
	must(t, err)
	t.Cleanup(client.Close)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return running{b, t, ctx, client, kadm.NewClient(client)}
}

func (r running) create(topic string, partitions int32) {
	r.t.Helper()
	_, err := r.admin.CreateTopic(r.ctx, partitions, 1, nil, topic)
	must(r.t, err)
}

func (r running) write(topic string, values ...string) {
	r.t.Helper()
	for _, value := range values {
		must(r.t, r.client.ProduceSync(r.ctx, &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

// expect reads partition 0 from its start.
func (r running) expect(topic string, want ...string) {
	r.t.Helper()
	consumer, err := kgo.NewClient(kgo.SeedBrokers(r.Addr()),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}))
	must(r.t, err)
	defer consumer.Close()
	var got []string
	for len(got) < len(want) {
		fetches := consumer.PollFetches(r.ctx)
		must(r.t, fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) { got = append(got, string(record.Value)) })
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("%s holds %.20q, want %.20q", topic, got, want)
	}
}

func padded(count, size int) (values []string) {
	for i := range count {
		values = append(values, fmt.Sprintf("%-*d", size, i))
	}
	return values
}

func TestRecordsOfEverySizeSurviveARestart(t *testing.T) {
	options := testOptions(t.TempDir())
	r := run(t, options)
	r.create("t", 1)
	values := append(padded(10, 30<<10), padded(10, 10)...)
	r.write("t", values...)
	r.expect("t", values...)
	must(t, r.Close())
	run(t, options).expect("t", values...)
}

func TestDamagedPartitionIsOfflineAloneAndCanBeDeleted(t *testing.T) {
	options := testOptions(t.TempDir())
	r := run(t, options)
	for _, topic := range []string{"bad", "good"} {
		r.create(topic, 1)
		r.write(topic, "a", "b")
	}
	must(t, r.Close())
	files, err := filepath.Glob(options.Config.DataDir + "/partitions/bad-0.*/*.log")
	must(t, err)
	must(t, os.Truncate(files[0], 100))
	stray := options.Config.DataDir + "/partitions/unknown"
	must(t, os.Mkdir(stray, 0o700))

	r = run(t, options)
	r.expect("good", "a", "b")
	topics, err := r.admin.ListTopics(r.ctx, "bad")
	must(t, err)
	if p := topics["bad"].Partitions[0]; p.Leader != -1 || len(p.OfflineReplicas) != 1 {
		t.Fatalf("got %+v", p)
	}
	if info, err := os.Stat(files[0]); err != nil || info.Size() != 100 {
		t.Fatalf("the damaged file was touched: %v", err)
	}
	_, err = r.admin.DeleteTopic(r.ctx, "bad")
	must(t, err)
	if _, err := os.Stat(files[0]); !os.IsNotExist(err) {
		t.Fatalf("the deleted topic's file: %v", err)
	}
	_, err = os.Stat(stray)
	must(t, err)
}

func TestLostOrDamagedStateStopsTheStart(t *testing.T) {
	garble := func(path string) error {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, []byte(strings.ReplaceAll(string(data), "precious", "pRecious")), 0o600)
	}
	zero := func(path string) error { return os.WriteFile(path, make([]byte, 32<<10), 0o600) }
	for _, test := range []struct {
		file string
		harm func(string) error
	}{{"state.db", os.Remove}, {"state.db", zero}, {"controller", os.RemoveAll}, {"state.db", garble}} {
		options := testOptions(t.TempDir())
		r := run(t, options)
		r.create("precious", 1)
		must(t, r.Close())
		must(t, test.harm(filepath.Join(options.Config.DataDir, test.file)))
		b, err := Start(options)
		if err == nil {
			must(t, b.Close())
		}
		if err == nil || strings.Contains(err.Error(), "\n") || !strings.Contains(err.Error(), "backup") {
			t.Errorf("%s: got %v", test.file, err)
		}
	}
}

func TestMetadataSurvivesARestart(t *testing.T) {
	options := testOptions(t.TempDir())
	r := run(t, options)
	r.create("kept", 2)
	r.create("gone", 1)
	r.write("kept", "a")
	_, err := r.admin.DeleteTopic(r.ctx, "gone")
	must(t, err)
	before := r.cluster.State()
	must(t, r.Close())
	r = run(t, options)
	r.expect("kept", "a")
	if after := r.cluster.State(); after.ClusterID != before.ClusterID || after.NextProducerID != before.NextProducerID ||
		len(after.Topics) != 1 || after.PartitionCount() != 2 {
		t.Fatalf("got %+v, want %+v", after, before)
	}
}

var writeGolden = flag.String("write-golden", "", "write a data directory of today's format to this `path`")

// Each directory in testdata was written by a release, and must open in every later one.
func TestReleasedFormatsOpen(t *testing.T) {
	values := padded(12, 500)
	if *writeGolden != "" {
		options := testOptions(*writeGolden)
		options.Config.Topic.SegmentBytes, options.Config.Topic.IndexIntervalBytes = 2500, 1000
		r := run(t, options)
		r.create("golden", 2)
		r.create("later", 1)
		r.write("golden", values...)
		var trim kadm.Offsets
		trim.AddOffset("golden", 0, 5, -1)
		_, err := r.admin.DeleteRecords(r.ctx, trim)
		must(t, err)
		must(t, r.Close())
		must(t, os.Remove(filepath.Join(*writeGolden, "reserve")))
	}
	dirs, err := filepath.Glob("testdata/format-*")
	if err != nil || len(dirs) == 0 {
		t.Fatalf("no directories: %v", err)
	}
	for _, dir := range dirs {
		options := testOptions(t.TempDir())
		must(t, os.CopyFS(options.Config.DataDir, os.DirFS(dir)))
		r := run(t, options)
		r.write("golden", "new")
		r.expect("golden", slices.Concat(values[5:], []string{"new"})...)
		if count := r.cluster.State().PartitionCount(); count != 3 {
			t.Errorf("%s has %d partitions", dir, count)
		}
	}
}
