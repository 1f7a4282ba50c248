package embedded_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"millrace/broker/embedded"
	"millrace/test/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func start(t testing.TB, options embedded.Options) *embedded.Cluster {
	t.Helper()
	cluster, err := embedded.Start(patient(t), options)
	must(t, err)
	t.Cleanup(func() { _ = cluster.Close() })
	return cluster
}

func write(t *testing.T, cluster *embedded.Cluster, values ...string) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...), kgo.AllowAutoTopicCreation(),
		kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	must(t, err)
	defer client.Close()
	for _, value := range values {
		must(t, client.ProduceSync(patient(t), &kgo.Record{Topic: "t", Value: []byte(value)}).FirstErr())
	}
}

func expect(t *testing.T, cluster *embedded.Cluster, want []string, options ...kgo.Opt) {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(cluster.Addrs()...), kgo.ConsumeTopics("t"))...)
	must(t, err)
	defer client.Close()
	var got []string
	for ctx := patient(t); len(got) < len(want); {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	if !slices.Equal(got, want) {
		t.Fatalf("read %q, want %q", got, want)
	}
}

// expectAcquainted asks each node once: Start leaves nothing to wait for.
func expectAcquainted(t *testing.T, cluster *embedded.Cluster) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...))
	must(t, err)
	defer client.Close()
	for _, seed := range client.SeedBrokers() {
		reply, err := kmsg.NewPtrMetadataRequest().RequestWith(patient(t), seed)
		must(t, err)
		var named []string
		for _, b := range reply.Brokers {
			named = append(named, fmt.Sprint(b.Host, ":", b.Port))
		}
		if !slices.Equal(named, cluster.Addrs()) {
			t.Errorf("a node names %v, want %v", named, cluster.Addrs())
		}
	}
}

func expectRefusal(t *testing.T, options embedded.Options, want string) {
	t.Helper()
	cluster, err := embedded.Start(patient(t), options)
	if err == nil {
		must(t, cluster.Close())
	}
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("%+v: got %v, want one line with %q", options, err, want)
	}
}

func TestDirKeepsTheDataForOtherPorts(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes), func(t *testing.T) {
			t.Parallel()
			options := embedded.Options{Nodes: nodes, Dir: filepath.Join(t.TempDir(), "a, b")}
			first := start(t, options)
			expectAcquainted(t, first)
			write(t, first, "one")
			expectRefusal(t, options, "locked by another broker; stop that one, or choose another directory with Options.Dir")
			must(t, first.Close())
			must(t, first.Close())

			expectRefusal(t, embedded.Options{Nodes: 2, Dir: options.Dir}, fmt.Sprint("set Options.Nodes to ", nodes))
			second := start(t, options)
			expectAcquainted(t, second)
			write(t, second, "two")
			expect(t, second, []string{"one", "two"})
			must(t, second.Close())
		})
	}
}

func TestPort(t *testing.T) {
	free, err := rig.FreeAddrs(1)
	must(t, err)
	options := embedded.Options{Port: int(netip.MustParseAddrPort(free[0]).Port())}
	cluster := start(t, options)
	if !slices.Equal(cluster.Addrs(), free) {
		t.Errorf("listens on %v, want %v", cluster.Addrs(), free)
	}
	expectRefusal(t, options, "choose another Options.Port")

	idle, err := net.Dial("tcp", free[0])
	must(t, err)
	defer idle.Close()
	must(t, cluster.Close())
	must(t, start(t, options).Close()) // though the last connection is still winding down
}

func TestBadOptions(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	for want, options := range map[string]embedded.Options{
		"Options.Nodes is -1":                     {Nodes: -1},
		"Options.Nodes is 10":                     {Nodes: 10},
		"Options.Port is -1":                      {Port: -1},
		"Options.Port is 65535":                   {Port: 65535, Nodes: 2},
		"cannot use the data directory":           {Dir: file},
		"did you mean num.partitions":             {Settings: map[string]string{"num.partitons": "2"}},
		"Options.Settings: ":                      {Settings: map[string]string{"num.partitions": "many"}},
		"listeners cannot be in Options.Settings": {Settings: map[string]string{"listeners": "127.0.0.1:0"}},
	} {
		expectRefusal(t, options, want)
	}
}

func TestContextBoundsOnlyTheStart(t *testing.T) {
	t.Setenv("MILLRACE_AUTO_CREATE_TOPICS_ENABLE", "false") // which is for a broker process, and not for this one
	ctx, cancel := context.WithCancel(t.Context())
	cluster, err := embedded.Start(ctx, embedded.Options{})
	cancel()
	must(t, err)
	write(t, cluster, "still running")
	must(t, cluster.Close())
	if _, err := embedded.Start(ctx, embedded.Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v from a cancelled start", err)
	}
}

func TestOutputIsJSONLines(t *testing.T) {
	var output bytes.Buffer
	must(t, start(t, embedded.Options{Nodes: 3, Output: &output}).Close())
	var ready []int
	for line := range bytes.Lines(output.Bytes()) {
		var event struct {
			Time    time.Time
			Broker  int
			Message string
		}
		must(t, json.Unmarshal(line, &event))
		if event.Message == "ready" && !event.Time.IsZero() {
			ready = append(ready, event.Broker)
		}
	}
	slices.Sort(ready)
	if !slices.Equal(ready, []int{1, 2, 3}) {
		t.Errorf("nodes %v said that they are ready, in:\n%s", ready, &output)
	}
}

func TestLostDirectoryIsReported(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cluster := start(t, embedded.Options{Dir: dir})
	must(t, os.Rename(filepath.Join(dir, "node-1"), filepath.Join(dir, "gone")))
	select {
	case failure := <-cluster.Failed():
		if err := cluster.Close(); !errors.Is(err, failure) || !strings.Contains(failure.Error(), "node 1: ") {
			t.Errorf("failed with %v, and closed with %v", failure, err)
		}
	case <-patient(t).Done():
		t.Fatal("no failure was delivered")
	}
}

// The other module takes this one's requirements and checksums, so that it needs no download.
func TestFromAnotherModule(t *testing.T) {
	t.Parallel()
	root, err := rig.ProjectRoot()
	must(t, err)
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/outside")))
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(root, name))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	run := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("go %v: %v\n%s", args, err, output)
		}
		return string(output)
	}
	run("mod", "edit", "-module=example.com/outside", "-require=millrace@v0.0.0", "-replace=millrace="+root)
	if output := run("run", "."); output != "hello from outside\n" {
		t.Errorf("the program printed %q", output)
	}
}

func BenchmarkStart(b *testing.B) {
	for _, nodes := range []int{1, 3} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			for b.Loop() {
				cluster, err := embedded.Start(b.Context(), embedded.Options{Nodes: nodes})
				b.StopTimer()
				must(b, err)
				must(b, cluster.Close())
				b.StartTimer()
			}
		})
	}
}

func TestCloseWritesTheLastCountsOfDenials(t *testing.T) {
	var output bytes.Buffer
	cluster := start(t, embedded.Options{Output: &output, Settings: map[string]string{"authorizer.class.name": "standard"}})
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...))
	must(t, err)
	defer client.Close()
	const sent = 3
	for range sent {
		_, err := kmsg.NewPtrDescribeLogDirsRequest().RequestWith(patient(t), client.SeedBrokers()[0])
		must(t, err)
	}
	must(t, cluster.Close())
	counted := 0
	for text := range bytes.Lines(output.Bytes()) {
		var line struct {
			API   string
			Count int
		}
		must(t, json.Unmarshal(text, &line))
		if line.API == "DescribeLogDirs" {
			counted += line.Count
		}
	}
	if counted != sent {
		t.Errorf("%d of %d denials are counted in\n%s", counted, sent, &output)
	}
}
