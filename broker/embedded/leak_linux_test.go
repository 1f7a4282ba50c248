package embedded_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"millrace/broker/embedded"
)

// footprint is what a cluster might leave behind or changed.
type footprint struct {
	Descriptors, Mappings, Files, Status []string
	Runtime                              []uint64
	Limits, TimeFormat                   string
	Level                                zerolog.Level
}

func measure(t *testing.T, dir string) footprint {
	t.Helper()
	read := func(name string) string {
		content, err := os.ReadFile("/proc/self/" + name)
		must(t, err)
		return string(content)
	}
	f := footprint{Limits: read("limits"), TimeFormat: zerolog.TimeFieldFormat, Level: zerolog.GlobalLevel()}
	links, err := filepath.Glob("/proc/self/fd/*")
	must(t, err)
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil { // the listing's own is closed by now
			f.Descriptors = append(f.Descriptors, target)
		}
	}
	for line := range strings.Lines(read("maps")) {
		if strings.Contains(line, dir) {
			f.Mappings = append(f.Mappings, line)
		}
	}
	for line := range strings.Lines(read("status")) {
		if name, _, _ := strings.Cut(line, ":"); name == "SigIgn" || name == "SigCgt" || name == "Umask" || name == "VmLck" {
			f.Status = append(f.Status, line)
		}
	}
	samples := []metrics.Sample{{Name: "/gc/gogc:percent"}, {Name: "/gc/gomemlimit:bytes"}, {Name: "/sched/gomaxprocs:threads"}}
	metrics.Read(samples)
	for _, sample := range samples {
		f.Runtime = append(f.Runtime, sample.Value.Uint64())
	}
	f.Files, err = filepath.Glob(filepath.Join(dir, "*"))
	must(t, err)
	return f
}

// cancelOnWrite ends a start once a node has begun.
type cancelOnWrite context.CancelFunc

func (cancel cancelOnWrite) Write(line []byte) (int, error) {
	cancel()
	return len(line), nil
}

func TestNothingIsLeft(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // or a finalizer might close what was forgotten
	broken, dir := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", dir)
	others := goleak.IgnoreCurrent()
	before := measure(t, dir)
	check := func(after string) {
		t.Helper()
		goleak.VerifyNone(t, others)
		if diff := cmp.Diff(before, measure(t, dir)); diff != "" {
			t.Errorf("after %s:\n%s", after, diff)
		}
	}

	cluster := start(t, embedded.Options{Nodes: 3, Settings: map[string]string{"offsets.topic.num.partitions": "2", "log.index.interval.bytes": "0"}})
	values := make([]string, 600) // enough for the indexes to be mapped
	values[0] = strings.Repeat("compressible", 100)
	write(t, cluster, values...)
	expect(t, cluster, values, kgo.ConsumerGroup("g"))
	if during := measure(t, dir); len(during.Mappings) == 0 || len(during.Files) == 0 || len(during.Descriptors) <= len(before.Descriptors) {
		t.Fatalf("a running cluster is not seen: %+v", during)
	}
	must(t, cluster.Close())
	check("a close")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if cluster, err := embedded.Start(ctx, embedded.Options{Nodes: 3, Output: cancelOnWrite(cancel)}); err == nil {
		must(t, cluster.Close()) // it won the race
	} else if !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	check("a cancelled start")

	must(t, errors.Join(os.Mkdir(filepath.Join(broken, "node-1"), 0o700), os.WriteFile(filepath.Join(broken, "node-2"), nil, 0o600)))
	expectRefusal(t, embedded.Options{Nodes: 2, Dir: broken}, "node 2: ")
	check("a start in which one node failed")
}
