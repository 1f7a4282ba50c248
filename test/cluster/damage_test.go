//go:build linux

package cluster

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/protocol/batch"
	"millrace/test/rig"
)

var scrubbing = settings{"log.scrub.interval.ms": "200", "log.sync.interval.ms": "50", "log.cleaner.backoff.ms": "50"}

func invert(t *testing.T, path string, position int64) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer f.Close()
	b := make([]byte, 1)
	_, err = f.ReadAt(b, position)
	must(t, err)
	_, err = f.WriteAt([]byte{^b[0]}, position)
	must(t, err)
}

// bulkyBytes is the size of the batches that fillSegments makes. Three fit a segment of bulky.
const bulkyBytes = 300_072

var bulky = settings{"segment.bytes": "1048576"}

func (tp *topic) fillSegments(batches int) {
	for i := range batches {
		tp.store(plain(bytes.Repeat([]byte{byte('a' + i)}, 300_000)))
	}
}

// consume returns the records up to the one at an offset.
func (tp *topic) consume(last int64) (records []*kgo.Record) {
	tp.t.Helper()
	client := tp.client(kgo.ConsumeTopics(tp.name))
	ctx, cancel := context.WithTimeout(tp.t.Context(), waitTimeout)
	defer cancel()
	for len(records) == 0 || records[len(records)-1].Offset < last {
		fetches := client.PollFetches(ctx)
		must(tp.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func (tp *topic) expectOffsets(want ...int64) {
	tp.t.Helper()
	var got []int64
	for _, r := range tp.consume(want[len(want)-1]) {
		got = append(got, r.Offset)
	}
	must(tp.t, unless(slices.Equal(got, want), "a consumer gets offsets %v, not %v", got, want))
}

func (c *cluster) expectLog(node int, succeeds bool, args string, texts ...string) {
	c.t.Helper()
	output, err := millrace(c.t, append([]string{"log"}, append(strings.Fields(args), "--data-dir", c.Node(node).DataDir)...)...)
	if (err == nil) != succeeds || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(output, text) }) {
		c.t.Fatalf("log %s ended with %v, having printed\n%s\nwant %q", args, err, output, texts)
	}
}

func TestDamageIsRepairedFromOtherNodes(t *testing.T) {
	t.Parallel()
	c := start(t, with(scrubbing))
	tp := c.create("t", 1, bulky)
	tp.fillSegments(8)
	tp.awaitSameReplicas(0, 8)
	for node, position := range map[int]int64{1: 1000, 2: bulkyBytes + 7, 3: 2*bulkyBytes + 15} {
		invert(t, tp.glob(node, 0, "*.log")[0], position)
	}
	invert(t, tp.glob(tp.leader(0), 0, "*.log")[2], 10)
	must(t, os.Truncate(tp.glob(2, 0, "*.log")[1], 5000))
	tp.awaitSameReplicas(0, 8)

	c.stop(3)
	controller := filepath.Join(c.Node(3).DataDir, "controller", "00000000000000000000.log")
	must(t, os.Truncate(controller, 100))
	must(t, os.Remove(tp.glob(3, 0, "*.log")[0]))
	c.expectLog(3, false, "repair --yes", "offsets 0 to 2", "start the broker, which mends them")
	c.run(3)
	tp.awaitSameReplicas(0, 8)
	invert(t, controller, 100)
	c.awaitOutput(3, `"group":"controller","error":"`+controller+" is damaged at byte 0: the batch at offset 0 fails")
	tp.expectOffsets(0, 1, 2, 3, 4, 5, 6, 7)
	c.stop(1, 2, 3)
	for node := 1; node <= 3; node++ {
		c.expectLog(node, true, "verify", "No damage in 2 logs")
	}
}

func TestDamageThatNoNodeCanRepair(t *testing.T) {
	t.Parallel()
	c := start(t, with(scrubbing))
	tp := c.create("t", 1, bulky)
	tp.fillSegments(4)
	tp.awaitSameReplicas(0, 4)
	for node := 1; node <= 3; node++ {
		c.Node(node).Pause()
	}
	for node := 1; node <= 3; node++ {
		invert(t, tp.glob(node, 0, "*.log")[0], bulkyBytes+1000)
	}
	for node := 1; node <= 3; node++ {
		c.Node(node).Resume()
	}
	eventually(t, "the status shows it", func() error {
		output, err := millrace(t, "cluster", "status", "--brokers", c.Node(1).Addr)
		return unless(strings.Contains(output, "node 1,2,3 has damaged records"), "%s%v", output, err)
	})
	last := tp.store(plain([]byte("after")))
	tp.awaitSameReplicas(0, last+1)
	c.stop(1, 2, 3)
	c.expectLog(2, true, "repair t-0 --overrule-replicas --yes", "on node", "will be replaced", "Gone from t-0: offset 1.")

	// The third has lost its votes as well.
	must(t, os.WriteFile(filepath.Join(c.Node(3).DataDir, "state.db"), bytes.Repeat([]byte{1}, 1<<15), 0o600))
	c.expectLog(3, false, "verify", "start with an empty one")
	c.launch(3)
	c.awaitOutput(3, "in a cluster, move the directory aside and start with an empty one")
	_ = c.Node(3).Wait()
	must(t, c.Node(3).Wipe())
	c.run(1, 2, 3)
	tp.awaitSameReplicas(0, last+1)
	tp.expectOffsets(0, 2, 3, 4)
}

func TestLoneBrokerIsRepairedOffline(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 1})
	tp := c.create("t", 1, bulky)
	tp.fillSegments(8)
	c.expectLog(1, false, "verify", "stop its broker first")
	c.stop(1)
	files := tp.glob(1, 0, "*.log")
	invert(t, files[0], bulkyBytes+9)
	must(t, os.Truncate(files[2], bulkyBytes+5))
	content := func() map[string]string {
		all := map[string]string{}
		must(t, filepath.Walk(c.Node(1).DataDir, func(path string, info os.FileInfo, err error) error {
			all[path] = fmt.Sprint(info.Size(), info.ModTime())
			return err
		}))
		return all
	}
	before := content()
	c.expectLog(1, false, "verify", fmt.Sprintf("%s is damaged at byte %d", files[0], bulkyBytes), "(5 bytes, offset 7)")
	c.expectLog(1, false, "dump t-0", "t-0 offsets=2-2 records=1", "offset 1)")
	c.expectLog(1, true, "dump controller --records", `createTopic`)
	c.expectLog(1, false, "dump nothing-0", "no replica of")
	c.expectLog(1, false, "repair", "add --yes")
	must(t, unless(maps.Equal(before, content()), "the directory has changed"))
	c.expectLog(1, true, "repair --yes", "Gone from t-0: offset 1.", "Gone from t-0: offset 7.")
	c.expectLog(1, true, "verify", "No damage")
	aside, err := filepath.Glob(filepath.Join(c.Node(1).DataDir, "damaged", "*", "*", "*"))
	must(t, unless(len(aside) == 2, "set aside: %v, %v", aside, err))
	c.run(1)
	tp.store(plain([]byte("after")))
	tp.expectOffsets(0, 2, 3, 4, 5, 6, 8)
}

func TestReturningFollowerDropsDeletedKeys(t *testing.T) {
	t.Parallel()
	c := start(t, with(scrubbing))
	tp := c.createOn("t", settings{
		"cleanup.policy": "compact", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0", "max.compaction.lag.ms": "100",
	}, []int32{1, 2, 3})
	put := func(key string, value []byte) int64 {
		var b batch.Builder
		b.Add([]byte(key), value)
		data, _ := b.Finish(time.Now().UnixMilli())
		return tp.store(data)
	}
	put("deleted", []byte("old"))
	tp.awaitSameReplicas(0, put("kept", []byte("old"))+1)
	c.stop(3)
	put("deleted", nil)
	last := put("kept", []byte("new"))
	eventually(t, "the tombstone has gone", func() error {
		for _, path := range slices.Concat(tp.glob(1, 0, "*.log"), tp.glob(2, 0, "*.log")) {
			if data, err := os.ReadFile(path); err != nil || bytes.Contains(data, []byte("deleted")) {
				return fmt.Errorf("%s may still have it", path)
			}
		}
		return nil
	})
	c.run(3)

	// What it has been sent is compacted, and is damaged next.
	c.stop(3)
	invert(t, tp.glob(3, 0, "compaction")[0], 12)
	segment := tp.glob(3, 0, "*.log")[0]
	invert(t, segment, 3)
	c.run(3)
	eventually(t, "it has been sent the log again", func() error {
		data, err := os.ReadFile(segment)
		return unless(err == nil && data[3] == 0, "it has not: %v", err)
	})
	tp.reassign(map[int32][]int32{0: {3}})
	var got []string
	for _, r := range tp.consume(last) {
		got = append(got, fmt.Sprintf("%s=%s", r.Key, r.Value))
	}
	must(t, unless(slices.Equal(got, []string{"kept=new"}), "node 3 serves %v", got))
}

func TestMostReplicasCannotBeOpened(t *testing.T) {
	t.Parallel()
	c := start(t, with(scrubbing))
	tp := c.create("t", 1, bulky)
	tp.fillSegments(4)
	tp.awaitSameReplicas(0, 4)
	for _, node := range []int{2, 3} {
		c.stop(node)
		must(t, os.Truncate(tp.glob(node, 0, "*.log")[0], 100))
	}
	eventually(t, "the last sound replica goes on", func() error {
		output, err := millrace(t, "cluster", "recover", "--yes", "--brokers", c.Node(1).Addr)
		return unless(strings.Contains(output, "t-0"), "%s%v", output, err)
	})
	c.run(2, 3)
	tp.awaitSameReplicas(0, 4)
	tp.expectOffsets(0, 1, 2, 3)
}
