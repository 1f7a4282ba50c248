package broker

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/appender"
	"millrace/broker/partition"
	"millrace/broker/tiering"
	"millrace/internal/objstore"
	"millrace/log/keyindex"
	"millrace/log/remote/pin"
	"millrace/protocol/batch"
	"millrace/replication"
	"millrace/test/rig/s3server"
)

// tieredOptions give each batch of tieredTopic.fill a segment of its own.
func tieredOptions(t *testing.T, store string) Options {
	options := shareOptions(t)
	c := &options.Config
	c.Remote.Enabled, c.Remote.URL, c.Remote.TaskInterval = true, store, 10*time.Millisecond
	c.SyncInterval, c.RetentionCheckInterval, c.SyncUnreplicated, c.Topic.SegmentBytes = 20*time.Millisecond, 20*time.Millisecond, false, 1<<10
	return options
}

func s3Options(t *testing.T, server *s3server.Server) Options {
	options := tieredOptions(t, "s3://"+s3server.Bucket+"/prefix")
	r := &options.Config.Remote
	r.Endpoint, r.Region, r.AccessKeyID, r.SecretAccessKey = server.Endpoint, s3server.Region, s3server.AccessKeyID, s3server.SecretAccessKey
	return options
}

// anyStoreOptions have a directory as the store, or under make s3-test a bucket.
func anyStoreOptions(t *testing.T) Options {
	if s3server.IsReal() {
		return s3Options(t, s3server.Start(t))
	}
	return tieredOptions(t, "file://"+t.TempDir())
}

type tieredTopic struct{ shareQueue }

// tiered creates a topic that keeps only its active segment locally.
func (g guarded) tiered(name string, groupSettings ...string) tieredTopic {
	g.t.Helper()
	tp := tieredTopic{g.shareQueue(name, groupSettings...)}
	g.check(tp.alter("remote.storage.enable=true", "local.retention.bytes=1"))
	return tp
}

func (tp tieredTopic) alter(settings ...string) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: tp.name}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	request := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	return kerr.ErrorForCode(askGuarded[*kmsg.IncrementalAlterConfigsResponse](tp.guarded, request).Resources[0].ErrorCode)
}

func (tp tieredTopic) replica() *replication.Replica {
	return tp.cluster.View().TopicByID(tp.id).Local[0].Replica
}

func tieredBatch(key string) *batch.Builder {
	b := new(batch.Builder)
	b.Add([]byte(key), make([]byte, 600))
	return b
}

var tieredBatchBytes = int64(tieredBatch("key").Size())

// fill appends batches of one record, whose timestamp is 1000 above its offset.
func (tp tieredTopic) fill(count int) {
	tp.t.Helper()
	for range count {
		data, _ := tieredBatch("key").Finish(1000 + int64(tp.replica().Status().End))
		_, err := tp.appender.Append(tp.ctx, appender.Request{Topic: tp.id, Batch: data})
		tp.check(err)
	}
}

func (tp tieredTopic) untilStarts(start, localStart batch.Offset) {
	tp.t.Helper()
	tp.until(fmt.Sprintf("the log to start at %d, and locally at %d", start, localStart), func() bool {
		s := tp.replica().Status()
		return s.Start == start && s.LocalStart == localStart && tp.replica().Log().Segments()[0].Start.Offset == localStart
	})
}

func (tp tieredTopic) offsetFor(timestamp int64) (int64, error) {
	asked := kmsg.NewListOffsetsRequestTopicPartition()
	asked.Timestamp = timestamp
	p := askGuarded[*kmsg.ListOffsetsResponse](tp.guarded, &kmsg.ListOffsetsRequest{
		Version: 11, ReplicaID: -1, TimeoutMillis: 1000,
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: tp.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{asked}}},
	}).Topics[0].Partitions[0]
	return p.Offset, kerr.ErrorForCode(p.ErrorCode)
}

func (tp tieredTopic) expectOffsets(want map[int64]int64) {
	tp.t.Helper()
	for timestamp, offset := range want {
		if got, err := tp.offsetFor(timestamp); got != offset || err != nil {
			tp.t.Errorf("ListOffsets for %d gave %d, %v; want %d", timestamp, got, err, offset)
		}
	}
}

// fetchAt reads each topic, as read_committed, from its offset.
func fetchAt(maxBytes int32, topics []tieredTopic, offsets ...int64) (all []kmsg.FetchResponseTopicPartition) {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MaxBytes, request.MinBytes, request.MaxWaitMillis, request.IsolationLevel = 12, maxBytes, 1, 20_000, 1
	for i, tp := range topics {
		p := kmsg.NewFetchRequestTopicPartition()
		p.FetchOffset, p.PartitionMaxBytes = offsets[i], 1<<20
		request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: tp.name, Partitions: []kmsg.FetchRequestTopicPartition{p}})
	}
	for _, topic := range askGuarded[*kmsg.FetchResponse](topics[0].guarded, request).Topics {
		all = append(all, topic.Partitions...)
	}
	return all
}

func (tp tieredTopic) fetch(offset int64) kmsg.FetchResponseTopicPartition {
	return fetchAt(1<<20, []tieredTopic{tp}, offset)[0]
}

// expectRecords reads what fill wrote.
func (tp tieredTopic) expectRecords(from, to batch.Offset) {
	tp.t.Helper()
	for offset := from; offset < to; offset++ {
		p := tp.fetch(int64(offset))
		h, err := batch.Batch(p.RecordBatches).Verify()
		if err != nil || h.BaseOffset != offset || h.MaxTimestamp != 1000+int64(offset) || p.LogStartOffset != int64(from) {
			tp.t.Fatalf("offset %d gave %+v, code %d, start %d, %v", offset, h, p.ErrorCode, p.LogStartOffset, err)
		}
	}
}

func (g guarded) objects(dir string) (names []string) {
	store, err := tiering.OpenStore(g.config.Remote)
	g.check(err)
	defer store.Close()
	for name, err := range store.List(g.ctx, dir) {
		g.check(err)
		names = append(names, name)
	}
	return names
}

// untilNoLeak waits until the store has the manifest's objects, and no others.
func (tp tieredTopic) untilNoLeak() {
	tp.t.Helper()
	tp.until("the store to match the manifest", func() bool {
		m := tp.replica().Status().Remote
		refs, err := tp.cluster.Partitions.Remote.Objects(tp.ctx, m)
		var want []string
		for _, ref := range refs {
			want = append(want, m.Name(ref))
		}
		slices.Sort(want)
		return err == nil && slices.Equal(tp.objects(tp.cluster.State().RemoteTopicDir(tp.id)), want)
	})
}

func (g guarded) untilFault(text string) {
	g.t.Helper()
	g.until("the fault "+text, func() bool { return strings.Contains(strings.Join(g.tiering.Faults(), "\n"), text) })
}

func TestTieredTopicFromCreationToDeletion(t *testing.T) {
	t.Parallel()
	options := anyStoreOptions(t)
	tp := startGuarded(t, options).tiered("t")
	tp.expectOffsets(map[int64]int64{-2: 0, -4: 0, -5: -1, -6: 0})
	tp.fill(40)
	tp.untilStarts(0, 39)
	tp.check(tp.Close())
	tp.guarded = startGuarded(t, options)
	tp.untilStarts(0, 39)
	tp.expectRecords(0, 40)
	tp.expectOffsets(map[int64]int64{-1: 40, -2: 0, -3: 39, -4: 39, -5: 38, -6: 39, 0: 0, 1017: 17, 1039: 39, 1040: -1})

	// Another cluster may use the same store.
	shared := tieredOptions(t, "")
	shared.Config.Remote = options.Config.Remote
	other := startGuarded(t, shared).tiered("t")
	other.fill(3)
	other.untilStarts(0, 2)

	trimmed := askGuarded[*kmsg.DeleteRecordsResponse](tp.guarded, &kmsg.DeleteRecordsRequest{
		TimeoutMillis: 60_000,
		Topics:        []kmsg.DeleteRecordsRequestTopic{{Topic: tp.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 5}}}},
	}).Topics[0].Partitions[0]
	if trimmed.LowWatermark != 5 || tp.fetch(4).ErrorCode != kerr.OffsetOutOfRange.Code {
		t.Fatalf("DeleteRecords gave %+v", trimmed)
	}
	tp.untilNoLeak()
	tp.expectOffsets(map[int64]int64{-2: 5, 0: 5})
	var kept []batch.Offset
	for offset := batch.Offset(5); offset < 40; offset++ {
		kept = append(kept, offset)
	}
	tp.expectFound("key", kept...) // with no index

	// KAFKA-20732: size retention counted the bytes that are in both tiers twice.
	tp.check(tp.alter("local.retention.bytes=-2"))
	tp.fill(10)
	tp.until("the uploads", func() bool { return tp.replica().Status().Remote.End() == 49 })
	tp.check(tp.alter(fmt.Sprint("retention.bytes=", 30*tieredBatchBytes)))
	tp.untilStarts(20, 39)
	tp.untilNoLeak()
	tp.expectRecords(20, 50)
	if stats, _ := tp.tiering.Stats(); stats.RemoteBytes != 29*tieredBatchBytes || stats.LagBytes != 0 || tp.tiering.Faults() != nil {
		t.Errorf("%+v, %q", stats, tp.tiering.Faults())
	}

	if err := tp.alter("remote.storage.enable=false"); !errors.Is(err, kerr.InvalidConfig) {
		t.Fatalf("turning tiering off without consent gave %v", err)
	}
	tp.check(tp.alter("remote.storage.enable=false", "remote.log.delete.on.disable=true"))
	tp.untilStarts(39, 39)
	tp.untilNoLeak()
	tp.expectOffsets(map[int64]int64{-2: 39, -5: -1, -6: -1})

	// A quiet partition's active segment is uploaded too, once it is past the local retention.
	tp.check(tp.alter("remote.storage.enable=true", "local.retention.ms=1"))
	tp.untilStarts(39, 50)
	tp.expectRecords(39, 50)
	tp.expectOffsets(map[int64]int64{-3: 49})
	tp.check(tp.alter("retention.ms=1"))
	tp.untilStarts(50, 50)
	tp.untilNoLeak()

	tp.check(tp.alter("retention.ms=-1"))
	tp.fill(2)
	tp.untilStarts(50, 52)
	askGuarded[*kmsg.DeleteTopicsResponse](tp.guarded, &kmsg.DeleteTopicsRequest{Version: 1, TopicNames: []string{tp.name}, TimeoutMillis: 60_000})
	tp.until("the topic's objects to go", func() bool {
		state := tp.cluster.State()
		return len(state.Topics) < 2 && len(state.RemoteRemovals) == 0 && len(tp.objects(state.RemoteTopicDir(tp.id))) == 0
	})
	other.expectRecords(0, 3)
}

func TestTransactionsInRemoteStorage(t *testing.T) {
	t.Parallel()
	tp := startGuarded(t, anyStoreOptions(t)).tiered("t", "share.isolation.level=read_committed")
	tp.check(tp.alter("key.index=true"))
	anyBatch := func(_ replication.StateMachine, h batch.Header, _ []batch.Header) (batch.Header, bool, error) {
		return h, false, nil
	}
	add := func(data batch.Batch, h batch.Header) {
		receipt, err := tp.replica().AppendIn(replication.AnyEpoch, data, h, anyBatch)
		tp.check(err)
		tp.check(receipt.Wait(tp.ctx))
	}
	tp.fill(1)
	add(tieredBatch("key").FinishInTransaction(7, 0, 0)) // 1, aborted
	add(tieredBatch("key").FinishInTransaction(8, 0, 0)) // 2, committed
	tp.fill(2)
	tp.untilStarts(0, 1)
	if stats, _ := tp.tiering.Stats(); stats.BlockedBytes != 3*tieredBatchBytes || tp.replica().Status().Remote.End() != 1 {
		t.Fatalf("with open transactions: %+v", stats)
	}
	add(batch.Marker{}.Batch(7, 0, 0, false))
	add(batch.Marker{Commit: true}.Batch(8, 0, 0, false))
	tp.fill(2)
	tp.untilStarts(0, 8)

	_, _, local, err := tp.cluster.View().TopicByID(tp.id).Reader(0, -1)
	tp.check(err)
	for r := range local.Overlapping(0, math.MaxInt64) {
		t.Errorf("the checkpoint still has %+v", r)
	}
	tp.expectFound("other")
	if stats, _ := tp.tiering.Stats(); stats.CacheBytes > 0 {
		t.Errorf("the search for a key that is not there read %d bytes of records", stats.CacheBytes)
	}
	if got := tp.fetch(1).AbortedTransactions; len(got) != 1 || got[0].ProducerID != 7 || got[0].FirstOffset != 1 {
		t.Errorf("aborted: %+v", got)
	}
	tp.expectFound("key", 0, 2, 3, 4, 7, 8)
	member, delivered := tp.member("m"), ""
	for !strings.Contains(delivered, "8:1") {
		delivered += member.fetch(waitingFor(20*time.Second)) + " "
	}
	if want := "0-0:1 @0 2-2:1 @2 3-3:1 @3 4-4:1 @4 7-7:1 @7 8-8:1 @8"; strings.Join(strings.Fields(delivered), " ") != want {
		t.Errorf("a share group got %q, want %q", delivered, want)
	}
}

func (tp tieredTopic) expectFound(key string, want ...batch.Offset) {
	tp.t.Helper()
	for _, backward := range []bool{false, true} {
		result, err := tp.keys.Find(tp.view(), 0, keyindex.Query{
			Key: []byte(key), Offsets: keyindex.Range{To: math.MaxInt64}, Since: -1, Until: math.MaxInt64, Backward: backward,
			Enough: func(keyindex.Result) bool { return false },
		}, true, true)
		var got []batch.Offset
		for _, b := range result.Batches {
			h, _ := batch.ParseHeader(b)
			got = append(got, h.BaseOffset)
		}
		if backward {
			slices.Reverse(got)
		}
		if !slices.Equal(got, want) || err != nil {
			tp.t.Errorf("found %q at %v, %v; want %v", key, got, err, want)
		}
	}
}

func (tp tieredTopic) view() *partition.Topic { return tp.cluster.View().TopicByID(tp.id) }

func TestOneFetchServesSeveralRemotePartitionsWithinItsLimit(t *testing.T) {
	t.Parallel()
	g := startGuarded(t, anyStoreOptions(t))
	topics := []tieredTopic{g.tiered("a"), g.tiered("b"), g.tiered("c")}
	for _, tp := range topics {
		tp.fill(2)
		tp.untilStarts(0, 1)
	}
	served := func(maxBytes int64) (count int) {
		for _, p := range fetchAt(int32(maxBytes), topics, 0, 0, 0) {
			count += min(len(p.RecordBatches), 1)
		}
		return count
	}
	g.until("KAFKA-14915: all three in one reply", func() bool { return served(1<<20) == 3 })
	if one, two := served(1), served(3*tieredBatchBytes-1); one != 1 || two != 2 { // KAFKA-19462 and KAFKA-19795
		t.Errorf("served %d and %d batches", one, two)
	}
}

func TestStoreInTroubleDelaysAndLosesNothing(t *testing.T) {
	t.Parallel()
	server := s3server.Start(t)
	store := server.StartProxy()
	t.Cleanup(store.Close)
	direct, err := server.Open("prefix")
	must(t, err)
	t.Cleanup(direct.Close)
	g := startGuarded(t, s3Options(t, &store.Server))
	tp, tail := g.tiered("history"), g.tiered("tail")
	tp.fill(4)
	tp.untilStarts(0, 3)

	resume := make(chan struct{})
	store.Handle(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-resume:
		case <-t.Context().Done():
		}
		store.Forward(w, r)
	})
	tail.fill(1)
	if got := fetchAt(1<<20, []tieredTopic{tp, tail}, 0, 0); len(got[0].RecordBatches) > 0 || got[0].ErrorCode != 0 || len(got[1].RecordBatches) == 0 {
		t.Fatalf("while the store hangs, a fetch gave %+v", got)
	}
	tp.expectOffsets(map[int64]int64{1003: 3, -3: 3})
	if _, err := tp.offsetFor(1001); !errors.Is(err, kerr.RequestTimedOut) {
		t.Errorf("a search of a store that hangs gave %v", err)
	}

	// KAFKA-17062: each upload is stored, and its reply is lost.
	store.Handle(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut {
			store.Forward(w, r)
			return
		}
		store.Forward(httptest.NewRecorder(), r)
		s3server.Refuse(w, http.StatusServiceUnavailable, "SlowDown")
	})
	close(resume)
	tp.fill(3)
	g.untilFault("behind with uploads, and cannot upload to remote storage")
	g.untilFault("SlowDown")
	tp.untilStarts(0, 3)

	// KAFKA-15352: objects were deleted before the log's start had moved.
	var early atomic.Bool
	store.Handle(func(w http.ResponseWriter, r *http.Request) {
		store.Forward(w, r)
		if m := tp.replica().Status().Remote; r.URL.Query().Has("delete") && m != nil {
			_, err := objstore.GetBytes(t.Context(), direct, m.Name(m.Refs[0]), 0, 1)
			early.Store(early.Load() || errors.Is(err, objstore.ErrNotFound))
		}
	})
	tp.untilStarts(0, 6)
	tp.untilNoLeak()
	tp.expectRecords(0, 7)
	tp.check(tp.alter(fmt.Sprint("retention.bytes=", 3*tieredBatchBytes)))
	tp.untilStarts(4, 6)
	tp.untilNoLeak()
	g.until("health", func() bool { return g.tiering.Faults() == nil })
	if early.Load() {
		t.Error("an object was deleted while the manifest had it")
	}
}

func TestNodeWithAnotherStoreOrNoneKeepsItsRecords(t *testing.T) {
	t.Parallel()
	options := tieredOptions(t, "file://"+t.TempDir())
	tp := startGuarded(t, options).tiered("t")
	tp.fill(3)
	tp.untilStarts(0, 2)
	wrong, off := options, options
	empty := filepath.Join(t.TempDir(), "unmounted")
	wrong.Config.Remote.URL, off.Config.Remote.Enabled = "file://"+empty, false
	for fault, changed := range map[string]Options{"not the store that the cluster uses": wrong, "without remote.log.storage.system.enable": off} {
		tp.check(tp.Close())
		tp.guarded = startGuarded(t, changed)
		tp.fill(2)
		tp.untilFault(fault)
		tp.untilStarts(0, 2)
	}
	if _, err := os.Stat(empty); err == nil {
		t.Error("the node wrote to the wrong store")
	}
	tp.check(tp.Close())
	tp.guarded = startGuarded(t, options)
	tp.untilStarts(0, 6)
	tp.expectRecords(0, 7)
}

const copiedFault = "this cluster has been copied or moved"

// The copy is taken while the original runs, so it knows every claim in the store. Neither has a location, as if they were
// snapshots of a whole machine, so only the original's answer can stop it.
func TestCopyOfAClusterDeletesNothingInRemoteStorage(t *testing.T) {
	t.Parallel()
	options := anyStoreOptions(t)
	options.Config.Remote.BesideData = true
	copied := tieredOptions(t, "")
	copied.Config.Remote = options.Config.Remote
	options.Config.Remote.TaskInterval = 700 * time.Millisecond
	tp := startGuarded(t, options).tiered("t")
	tp.fill(4)
	tp.untilStarts(0, 3)
	tp.until("a copy of the data directory", func() bool {
		return os.RemoveAll(copied.Config.DataDir) == nil && os.CopyFS(copied.Config.DataDir, os.DirFS(options.Config.DataDir)) == nil
	})
	other := startGuarded(t, copied)
	askGuarded[*kmsg.DeleteTopicsResponse](other, &kmsg.DeleteTopicsRequest{Version: 1, TopicNames: []string{tp.name}, TimeoutMillis: 60_000})
	other.untilFault(copiedFault)
	tp.untilFault(copiedFault)
	tp.fill(2)
	tp.untilStarts(0, 5)
	tp.expectRecords(0, 6)

	// The original moves its start, but leaves the objects, which a copy may need.
	state := tp.cluster.State()
	tp.check(tp.alter(fmt.Sprint("retention.bytes=", 3*tieredBatchBytes)))
	tp.untilStarts(3, 5)
	if left := tp.objects(state.RemoteTopicDir(tp.id)); len(left) != 5 || len(other.cluster.State().RemoteRemovals) != 1 {
		t.Fatalf("of 5 objects, the store has %q", left)
	}

	// The operator does as the fault says.
	other.check(other.Close())
	tp.deleteReportedClaims()
	tp.untilNoLeak()
	tp.expectRecords(3, 6)
}

func (tp tieredTopic) deleteReportedClaims() {
	store, err := tiering.OpenStore(tp.config.Remote)
	tp.check(err)
	defer store.Close()
	tp.until("the fault to end", func() bool {
		faults := tp.tiering.Faults()
		if len(faults) > 0 {
			_, names, _ := strings.Cut(faults[0], "then delete ")
			tp.check(store.Delete(tp.ctx, strings.Split(names, " and ")))
		}
		return len(faults) == 0
	})
}

func TestCopyOfAStoppedClusterDeletesNothingInRemoteStorage(t *testing.T) {
	t.Parallel()
	options := anyStoreOptions(t)
	copied := tieredOptions(t, "")
	copied.Config.Remote = options.Config.Remote
	tp := startGuarded(t, options).tiered("t")
	tp.fill(4)
	tp.untilStarts(0, 3)
	dir := tp.cluster.State().RemoteTopicDir(tp.id)
	objects := tp.objects(dir)
	tp.check(tp.Close())
	tp.check(errors.Join(os.RemoveAll(copied.Config.DataDir), os.CopyFS(copied.Config.DataDir, os.DirFS(options.Config.DataDir))))

	tp.guarded = startGuarded(t, copied)
	tp.untilFault(copiedFault)
	tp.check(tp.Close())
	tp.guarded = startGuarded(t, copied) // a restart in the same location must not end that
	tp.untilFault(copiedFault)
	tp.check(tp.alter(fmt.Sprint("retention.bytes=", 2*tieredBatchBytes)))
	tp.untilStarts(2, 3)
	time.Sleep(2500 * time.Millisecond) // any node holds deletion for 2 s after its start, and only the absence of one can be seen
	tp.untilFault(copiedFault)
	if left := tp.objects(dir); !slices.Equal(left, objects) {
		t.Fatalf("of %q, the copy has left %q", objects, left)
	}

	// The operator says that it was a move.
	tp.deleteReportedClaims()
	tp.untilNoLeak()
	tp.expectRecords(2, 4)
}

func TestRemotePinOfAKilledBackupLapses(t *testing.T) {
	t.Parallel()
	tp := startGuarded(t, anyStoreOptions(t)).tiered("t")
	tp.fill(4)
	tp.untilStarts(0, 3)
	store, err := tiering.OpenStore(tp.config.Remote)
	tp.check(err)
	defer store.Close()
	root, earlier := tp.cluster.State().RemoteRoot+"/", pin.Ranges{"other/t/0/": {{To: 1}}}
	var want []string
	for _, p := range []pin.Pin{
		{Holder: "s3://b/killed", Ranges: earlier},
		{Holder: "s3://b/running", All: "other/", LifetimeMillis: 600_000},
		{Holder: "s3://b/killed", All: root, LifetimeMillis: 300},
	} {
		name, _, err := pin.Add(tp.ctx, store, p)
		tp.check(err)
		want = append(want, name)
	}
	tp.check(tp.alter(fmt.Sprint("retention.bytes=", 2*tieredBatchBytes)))
	tp.untilStarts(2, 3)
	tp.untilNoLeak()
	if left := tp.objects("pins/"); !slices.Equal(left, slices.Sorted(slices.Values(want[:2]))) {
		t.Errorf("of the pins %q, %q are left", want, left)
	}
}
