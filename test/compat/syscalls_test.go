//go:build compat && linux

package compat

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/interop"
	"millrace/test/rig"
)

const (
	syncInterval = 3 * time.Second // the default of log.sync.interval.ms
	// syncsPerRound allows for a segment, its indexes, its directory and a checkpoint's commit.
	syncsPerRound = 8

	bulkTopic, bulkRecordBytes, bulkBytes = "bulk", 1 << 10, 256 << 20
)

var (
	syncCalls  = []string{"fsync", "fdatasync", "syncfs", "sync", "msync"}
	writeCalls = []string{"sendfile", "write", "writev", "sendto", "sendmsg"}
)

// TestSystemCalls holds the broker to its design for I/O, as the kernel sees it.
func TestSystemCalls(t *testing.T) {
	settings := map[string]string{"log.segment.bytes": "67108864"} // the read crosses closed segments
	if rig.Target() == rig.Kafka {
		// Left alone, Kafka syncs an open segment never, and its idle metadata log twice a second.
		millis := strconv.FormatInt(syncInterval.Milliseconds(), 10)
		settings["log.flush.interval.ms"], settings["log.flush.scheduler.interval.ms"] = millis, millis
		settings["log.initial.task.delay.ms"], settings["metadata.max.idle.interval.ms"] = "0", "0"
	} else {
		settings["log.sync.unreplicated"] = "false" // so that this lone broker commits as a healthy replicated partition does
	}
	tr := trace{t.TempDir()}
	b := interop.StartBroker(t, rig.Options{
		Wrapper:  tr.wrapper(t, slices.Concat(syncCalls, writeCalls, []string{"mmap", "openat"})...),
		Settings: settings,
	})
	t.Run("a commit in memory waits for no sync", func(t *testing.T) { checkSyncs(t, b, tr) })
	t.Run("records leave by sendfile", func(t *testing.T) { checkSendfile(t, b, tr) })
	t.Run("indexes are mapped and segments are not", func(t *testing.T) { checkMappings(t, b, tr) })
}

func checkSyncs(t *testing.T, b *rig.Broker, tr trace) {
	const topic, requests = "small", 5000
	interop.CreateTopic(t, b, topic, 1)
	client, ctx := interop.Connect(t, b, kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0)), interop.Context(t)
	produce := func() {
		if err := client.ProduceSync(ctx, kgo.StringRecord("one to a request")).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	produce() // takes a producer id, which is stored durably
	from := time.Now()
	for range requests {
		produce()
	}
	to := time.Now()

	// The allowance grows with the time taken, so a slow machine cannot fail the test.
	rounds := int(to.Sub(from)/syncInterval) + 2
	syncs := tr.calls(t, syncCalls...).between(from, to)
	t.Logf("%d produce requests with acks=all took %v and saw %d syncs", requests, to.Sub(from).Round(time.Millisecond), len(syncs))
	if len(syncs) > rounds*syncsPerRound {
		t.Errorf("want at most %d syncs; the first was %+v", rounds*syncsPerRound, syncs[0])
	}
	opens := tr.calls(t, "openat").mentioning(`.log"`)
	if len(opens) == 0 {
		t.Error("the trace shows no segment being opened")
	}
	for _, open := range slices.Concat(opens.mentioning("O_SYNC"), opens.mentioning("O_DSYNC")) {
		t.Errorf("a segment was opened so that each write syncs: %s", open.args)
	}

	produce()
	interop.Await(t, func() error {
		later := tr.calls(t, syncCalls...).between(to, time.Now())
		ofSegment := later.mentioning("/" + topic + "-0").mentioning(".log>")
		if len(ofSegment) == 0 && !slices.ContainsFunc(later, func(c call) bool { return c.name == "syncfs" }) {
			return errors.New("the last records have not been synced in the background")
		}
		return nil
	})
}

func checkSendfile(t *testing.T, b *rig.Broker, tr trace) {
	interop.CreateTopic(t, b, bulkTopic, 1)
	writeBulk(t, b)
	from := time.Now()
	readBulk(t, b)

	var sent, bySendfile int64
	// The reader may have its last byte before strace has recorded the call that sent it.
	interop.Await(t, func() error {
		toSockets := tr.calls(t, writeCalls...).between(from, time.Now()).mentioning("<socket:")
		sent = toSockets.bytes()
		bySendfile = toSockets.where(func(c call) bool { return c.name == "sendfile" }).mentioning(".log>").bytes()
		if sent < bulkBytes {
			return errors.New("the trace does not account for the bytes that were read")
		}
		return nil
	})
	percent := 100 * float64(bySendfile) / float64(sent)
	t.Logf("%d of the %d bytes sent left by sendfile: %.3f%%", bySendfile, sent, percent)
	if percent < 95 {
		t.Error("want at least 95%")
	}
}

func writeBulk(t *testing.T, b *rig.Broker) {
	client := interop.Connect(t, b, kgo.DefaultProduceTopic(bulkTopic), kgo.ProducerBatchCompression(kgo.NoCompression()))
	ctx, promise, value := interop.Context(t), kgo.AbortingFirstErrPromise(client), make([]byte, bulkRecordBytes)
	for range bulkBytes / bulkRecordBytes {
		client.Produce(ctx, kgo.SliceRecord(value), promise.Promise())
	}
	if err := promise.Err(); err != nil {
		t.Fatal(err)
	}
}

func readBulk(t *testing.T, b *rig.Broker) {
	client, ctx := interop.Connect(t, b, kgo.ConsumeTopics(bulkTopic)), interop.Context(t)
	for read := 0; read < bulkBytes; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d bytes: %v", read, err)
		}
		for r := range fetches.RecordsAll() {
			read += len(r.Value)
		}
	}
}

// checkMappings looks at what is mapped now, and at all that has been since the broker started.
func checkMappings(t *testing.T, b *rig.Broker, tr trace) {
	maps, mmaps := traceeMaps(t, b.PID()), tr.calls(t, "mmap")
	for extension, wantMapped := range map[string]bool{".index": true, ".timeindex": true, ".log": false} {
		now := len(regexp.MustCompile(`(?m)\`+extension+`( \(deleted\))?$`).FindAllString(maps, -1))
		ever := len(mmaps.mentioning(extension + ">"))
		t.Logf("%s files: %d mappings now, %d mmap calls in all", extension, now, ever)
		if (now > 0) != wantMapped || (ever > 0) != wantMapped {
			t.Errorf("%s files: want mapped to be %t", extension, wantMapped)
		}
	}
}
