//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"millrace/test/rig"
)

// ownImage is an ext4 whose power the test may cut.
func ownImage(t *testing.T) *rig.Disk {
	t.Helper()
	disk, err := rig.MountImage(t.TempDir(), 128<<20)
	if err != nil {
		fmt.Fprintf(os.Stderr, "SKIPPING %s: %v\n", t.Name(), err)
		t.Skip(err)
	}
	t.Cleanup(func() { must(t, disk.Unmount()) })
	return disk
}

// unsynced has no background sync, and no false alarm to stand in for one.
func unsynced(nodes int, dirs map[int]string, more ...string) rig.ClusterOptions {
	options := with(settings{"log.sync.interval.ms": "3600000", "peer.timeout.ms": "30000"})
	for _, setting := range more {
		name, value, _ := strings.Cut(setting, "=")
		options.Settings[name] = value
	}
	options.Nodes, options.DataDirs = nodes, dirs
	return options
}

// skipUnreplicatedSync lets a single broker acknowledge what it has not synced.
const skipUnreplicatedSync = "log.sync.unreplicated=false"

func (c *cluster) metric(node int, prefix string) float64 {
	c.t.Helper()
	value, err := c.Node(node).Metric(c.t.Context(), "millrace_"+prefix)
	must(c.t, err)
	return value
}

func TestFlushedRecordsSurviveAPowerCut(t *testing.T) {
	t.Parallel()
	const written = 7
	for setting, want := range map[string]struct {
		onBroker, value string
		kept            int64
	}{
		"flush.messages=1": {"log.flush.interval.messages", "1", written},
		"flush.messages=3": {"log.flush.interval.messages", "3", written - 1},
		"flush.ms=20":      {"log.flush.interval.ms", "20", written},
	} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			disk := ownImage(t)
			c := start(t, unsynced(1, map[int]string{1: disk.Path}, want.onBroker+"="+want.value, skipUnreplicatedSync))
			name, _, _ := strings.Cut(setting, "=")
			never := settings{"flush.messages": "9223372036854775807", "flush.ms": "9223372036854775807"}
			lax := c.create("lax", 1, never)
			never[name] = want.value
			flushed := []*topic{c.create("default", 1, nil), c.create("own", 1, never)}
			for sequence := range int32(written) {
				flushed[0].expectStored(sequence)
				flushed[1].expectStored(sequence)
			}
			if name == "flush.ms" {
				eventually(t, "all is synced", func() error { return unless(c.metric(1, "unsynced_bytes") == 0, "it is not") })
			}
			lax.expectStored(0)
			must(t, disk.CutPower(c.Node(1)))
			c.run(1)
			for _, tp := range flushed {
				if next := tp.store(plain(nil)); next < want.kept {
					t.Errorf("topic %s kept %d records, not %d", tp.name, next, want.kept)
				}
			}
			if next := lax.store(plain(nil)); next != 0 {
				t.Error("the power cut did not take an unsynced record")
			}
		})
	}
}

func TestConcurrentProducersShareSyncs(t *testing.T) {
	t.Parallel()
	const producers, each = 16, 25
	disk := ownImage(t)
	c := start(t, unsynced(1, map[int]string{1: disk.Path}))
	tp := c.create("events", 1, nil)
	tp.store(plain(nil))
	var clients []*topic
	for range producers {
		clients = append(clients, &topic{&cluster{c.Cluster, t, map[int]*kgo.Client{}}, tp.name, tp.id, 1})
	}
	// On a busy machine the producers may not overlap in every try.
	eventually(t, "there are fewer flushes than produces", func() error {
		before := flushesOf(t, disk)
		var all errgroup.Group
		for _, client := range clients {
			client.at(1)
			all.Go(func() (err error) {
				for i := 0; i < each && err == nil; i++ {
					_, err = client.produce(1, plain(nil))
				}
				return err
			})
		}
		err := all.Wait()
		flushes := flushesOf(t, disk) - before
		return errors.Join(err, unless(flushes > 0 && flushes < producers*each, "%d produces took %d", producers*each, flushes))
	})
}

// flushesOf counts the cache flushes of a disk's device, of which each sync makes at least one.
func flushesOf(t *testing.T, disk *rig.Disk) int {
	var stat unix.Stat_t
	must(t, unix.Stat(disk.Path, &stat))
	text, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	must(t, err)
	const flushesField = 15
	count, err := strconv.Atoi(strings.Fields(string(text))[flushesField])
	must(t, err)
	return count
}

func TestMetricsShowWhatIsUnsynced(t *testing.T) {
	t.Parallel()
	c := start(t, unsynced(1, nil, skipUnreplicatedSync))
	tp, data := c.create("events", 1, nil), plain([]byte("value"))
	tp.store(data)
	label := fmt.Sprintf("{dir=%q}", c.Node(1).DataDir)
	size, age := c.metric(1, "unsynced_bytes"+label), c.metric(1, "unsynced_age_seconds"+label)
	if open := c.metric(1, "open_segments"); size != float64(len(data)) || age <= 0 || open != 2 { // the controller has one too
		t.Errorf("%v bytes are unsynced for %v s, and %v segments are open", size, age, open)
	}
}

func TestFarMorePartitionsThanDescriptors(t *testing.T) {
	t.Parallel()
	// The broker's bounds must fit when all are reached at once: 307 cached segments, 38 more that fetches hold, 76 that wait
	// for the journal, 32 files of syncs, and about 25 sockets and other files. With 256 descriptors they would not.
	const descriptors = 512
	options := unsynced(1, nil)
	options.Wrapper = []string{"sh", "-c", `ulimit -n "$0" && exec "$@"`, fmt.Sprint(descriptors)}
	c := start(t, options)
	l := c.create("events", 2*descriptors, nil).load()
	l.drain()
	c.Node(1).Kill()
	c.run(1)
	l.verify()
	c.stop(1)
	if output := c.Node(1).Output(); strings.Contains(output, "too many open files") {
		t.Error("the broker ran out of descriptors")
	}
}
