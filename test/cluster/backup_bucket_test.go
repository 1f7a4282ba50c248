//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/objstore"
	"millrace/internal/objstore/s3"
	"millrace/log/remote/manifest"
	"millrace/log/remote/pin"
	"millrace/test/rig"
	"millrace/test/rig/s3server"
)

// bucket is one that the commands reach directly, and the brokers through a proxy.
type bucket struct {
	t      *testing.T
	server *s3server.Server
	proxy  *s3server.Proxy
	store  *s3.Store // all of it
}

const bucketURL = "s3://" + s3server.Bucket + "/"

func startBucket(t *testing.T) *bucket {
	server := s3server.Start(t)
	store, err := server.Open("")
	must(t, err)
	b := &bucket{t, server, server.StartProxy(), store.Under("")}
	t.Cleanup(b.proxy.Close)
	t.Cleanup(store.Close)
	return b
}

// try runs a command whose only credentials are the server's static key.
func (b *bucket) try(args ...string) (string, error) {
	binary, err := rig.Binary()
	must(b.t, err)
	ctx, cancel := context.WithTimeout(b.t.Context(), waitTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, binary, args...)
	command.Env = []string{
		"AWS_ENDPOINT_URL=" + b.server.Endpoint, "AWS_REGION=" + s3server.Region,
		"AWS_ACCESS_KEY_ID=" + s3server.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + s3server.SecretAccessKey,
	}
	output, err := command.CombinedOutput()
	return string(output), err
}

func (b *bucket) expect(want string, args ...string) string {
	b.t.Helper()
	output, err := b.try(args...)
	if err != nil || !strings.Contains(output, want) {
		b.t.Fatalf("%q: %v: %s\nwant %q", args, err, output, want)
	}
	return output
}

func (b *bucket) expectFailure(want string, args ...string) {
	b.t.Helper()
	if output, err := b.try(args...); err == nil || !strings.Contains(output, want) {
		b.t.Fatalf("%q: %v: %s\nwant a failure with %q", args, err, output, want)
	}
}

func (b *bucket) list(dir string) (names []string) {
	for name, err := range b.store.List(b.t.Context(), dir) {
		must(b.t, err)
		names = append(names, name)
	}
	return names
}

// segments are those of tiered topics.
func (b *bucket) segments() []string {
	return slices.DeleteFunc(b.list("tiered/"), func(name string) bool { return !strings.HasSuffix(name, ".segment") })
}

func (b *bucket) prepareBroker() *cluster {
	s := b.proxy.Settings("tiered")
	maps.Copy(s, settings{
		"remote.log.manager.task.interval.ms": "20", "log.sync.interval.ms": "50", "allow.unprotected.access": "true",
		"transaction.state.log.num.partitions": "1", "offsets.topic.num.partitions": "1", "group.initial.rebalance.delay.ms": "0",
		"log.segment.bytes": "4096",
	})
	return prepare(b.t, rig.ClusterOptions{Nodes: 1, Options: rig.Options{Settings: s}})
}

// restoreBroker also returns the directory of the new cluster's pin.
func (b *bucket) restoreBroker(backup string) (c *cluster, pinDir string) {
	b.t.Helper()
	c = b.prepareBroker()
	advice := b.expect("--set remote.storage.url="+bucketURL+"tiered\n", "restore", backup, "--data-dir", c.Node(1).DataDir)
	must(b.t, c.Run())
	return c, regexp.MustCompile(`tiered/pins/[^,]+`).FindString(advice)
}

func (b *bucket) backUp(want string, c *cluster, to string) {
	b.t.Helper()
	b.expect(want, "backup", to, "--brokers", c.Node(1).Addr)
}

// fillAndUpload leaves only the last segments on disk.
func (tp *topic) fillAndUpload(count int) {
	tp.t.Helper()
	for i := range count {
		tp.put(fmt.Sprint("key", i), make([]byte, 1900))
	}
	eventually(tp.t, "the records are uploaded", func() error {
		segments := tp.glob(1, 0, "*.log")
		return unless(len(segments) <= 2, "the node has %q", segments)
	})
}

var tieredTopic = settings{"remote.storage.enable": "true", "local.retention.bytes": "1"}

func TestTieredObjectsOutliveTheirTopicAndClusterInABackup(t *testing.T) {
	t.Parallel()
	b, first, second := startBucket(t), bucketURL+"first", bucketURL+"second"
	old := b.prepareBroker()
	must(t, old.Run())
	tp := old.create("events", 1, tieredTopic)
	_, err := kadm.NewClient(old.client()).AlterUserSCRAMs(t.Context(), nil,
		[]kadm.UpsertSCRAM{{User: "alice", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "secret"}})
	must(t, err)
	tp.put("first", []byte("first"))
	tp.next("billing")
	writer := tp.transactor("writer")
	tp.transact(writer, kgo.TryAbort, "aborted")
	tp.transact(writer, kgo.TryCommit, "committed")
	tp.fillAndUpload(40) // enough for a page
	// This transaction begins in remote storage, and has its marker in the backup's own files.
	tp.begin(writer, "aborted")
	tp.put("large", make([]byte, 3000))
	must(t, writer.ProduceSync(t.Context(), kgo.StringRecord("aborted"+strings.Repeat(" ", 2000))).FirstErr())
	must(t, writer.EndTransaction(t.Context(), kgo.TryAbort))
	tp.fillAndUpload(0)
	tp.begin(writer, "open")
	tp.put("last", []byte("last"))
	want := tp.contents(0)
	expectWhole := func(tp *topic) {
		t.Helper()
		read := tp.committedUpTo("last")
		read = read[:slices.Index(read, "last")+1]
		named := slices.DeleteFunc(slices.Clone(read), func(v string) bool { return v[0] == 0 })
		if len(read) != 44 || !slices.Equal(named, []string{"first", "committed", "last"}) {
			t.Fatalf("read_committed gives %d records, with %.20q", len(read), named)
		}
	}
	if sizes := old.cli("topic", "size", "events"); !regexp.MustCompile(`total +[1-9].*B +[1-9]\d KiB\n`).MatchString(sizes) {
		t.Errorf("the sizes are %s", sizes)
	}

	b.expectFailure("neither empty nor a backup", "backup", bucketURL+"tiered", "--brokers", old.Node(1).Addr)
	b.backUp("and references to", old, first)
	b.backUp("copying 0 B", old, first)
	referred := b.segments()

	// Deleting records, and then the topic, removes only the objects that came after the backup.
	must(t, writer.EndTransaction(t.Context(), kgo.TryAbort))
	tp.fillAndUpload(8)
	awaitOnlyReferred := func() {
		t.Helper()
		eventually(t, "only the backup's objects are left", func() error {
			left := b.segments()
			return unless(len(left) <= len(referred), "the bucket has %q", left)
		})
		b.expect("The backup is sound", "restore", first, "--check")
	}
	tp.trim(0, -1)
	awaitOnlyReferred()
	tp.delete()
	old.awaitOutput(1, "keeping objects of a deleted topic")
	awaitOnlyReferred()

	b.expect("Restored 1 topic", "restore", first, "--topics", "events", "--suffix", ".again", "--without", "groups,access",
		"--brokers", old.Node(1).Addr)
	expectWhole(&topic{cluster: old, name: "events.again"})
	old.cli("topic", "delete", "events.again")

	// A restored cluster takes and serves new records while it can download no object.
	b.proxy.Handle(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, ".segment") {
			s3server.Refuse(w, http.StatusForbidden, "AccessDenied")
			return
		}
		b.proxy.Forward(w, r)
	})
	c, firstPin := b.restoreBroker(first)
	tp = tp.on(c)
	tp.contents(tp.store(plain([]byte("new"))))
	if p, err := tp.fetch(1, 0, ""); len(p.RecordBatches) > 0 {
		t.Fatalf("the history is on the restored node's disk: %v", err)
	}
	b.proxy.Handle(b.proxy.Forward)

	// It keeps its objects when the backup lets them go.
	b.backUp("generation 3", old, first)
	b.expect("Dropped 2 of 3", "backup", first, "--prune", "--keep-last", "1", "--keep-daily", "0", "--keep-weekly", "0", "--forget", "*")
	if pins := b.list("tiered/pins/"); len(pins) != 1 || !strings.HasPrefix(pins[0], firstPin) {
		t.Fatalf("the pins are %q, want one in %s", pins, firstPin)
	}
	old.awaitOutput(1, `"holder":"`+c.clusterID(1))
	c.expectPrinted("it still reads objects in "+old.clusterID(1), "topic", "size", "events")

	// It is destroyed in turn, and comes back with the objects of both.
	tp.fillAndUpload(34)
	all := tp.contents(0)
	b.backUp("and references to", c, second)
	c.Close()
	must(t, b.store.Delete(t.Context(), b.list(firstPin)))
	c, secondPin := b.restoreBroker(second)
	tp = tp.on(c)
	tp.expectContents(0, all)
	if !slices.Equal(all[:len(want)], want) {
		t.Errorf("the records are %q, which should begin with %q", all, want)
	}
	expectWhole(tp)
	c.expectPrinted("alice", "user", "list")
	if offset := tp.next("billing"); offset != 1 {
		t.Errorf("the group carries on at offset %d", offset)
	}
	_, err = c.Join()
	must(t, err)
	tp.reassign(map[int32][]int32{0: {2}})
	tp.expectContents(0, all)

	// A changed byte is found by a whole check, and a missing object by any.
	data, err := objstore.GetBytes(t.Context(), b.store, referred[1], 0, objstore.Whole)
	must(t, err)
	data[100]++
	must(t, objstore.PutBytes(t.Context(), b.store, referred[1], data))
	b.expectFailure("fails its checksum", "restore", second, "--check")
	b.expect("their records were not read", "restore", second, "--check", "--skip-remote")
	must(t, b.store.Delete(t.Context(), referred[1:2]))
	b.expectFailure(path.Base(referred[1]), "restore", second, "--data-dir", t.TempDir())

	dir := t.TempDir()
	for _, name := range b.list("second/") {
		data, err := objstore.GetBytes(t.Context(), b.store, name, 0, objstore.Whole)
		must(t, err)
		must(t, objstore.PutBytes(t.Context(), objstore.Dir(dir), name, data))
	}
	b.expectFailure("refers to the others in the bucket", "restore", filepath.Join(dir, "second"), "--check")

	// Without pins, nothing of the deleted topic is left.
	if pins := b.list(secondPin); len(pins) != 1 {
		t.Errorf("%s has %q", secondPin, pins)
	}
	must(t, b.store.Delete(t.Context(), b.list("tiered/pins/")))
	eventually(t, "the old cluster has deleted its objects", func() error {
		left := b.list(path.Dir(referred[0]) + "/")
		return unless(len(left) == 0, "the bucket has %q", left)
	})
}

func TestTieredRecordsDeletedDuringABackupAreKept(t *testing.T) {
	t.Parallel()
	b, to := startBucket(t), bucketURL+"backup"
	c := b.prepareBroker()
	must(t, c.Run())
	tp := c.create("events", 1, tieredTopic)
	tp.fillAndUpload(8)
	oldest := b.segments()[0]
	tp.trim(0, 2)
	eventually(t, "the broker deletes objects", func() error { return unless(b.segments()[0] != oldest, "%s is left", oldest) })

	// The run's second pin is the first that names the objects of its point. They are given up before it arrives.
	var puts, listings atomic.Int32
	reached, resume, slow := make(chan struct{}), make(chan struct{}), b.server.StartProxy()
	defer slow.Close()
	slow.Handle(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, ".pin") && puts.Add(1) == 2 {
			close(reached)
			select {
			case <-resume:
			case <-r.Context().Done():
			}
		}
		slow.Forward(w, r)
	})
	b.proxy.Handle(func(w http.ResponseWriter, r *http.Request) {
		b.proxy.Forward(w, r)
		if strings.HasSuffix(r.URL.Query().Get("prefix"), "pins/") {
			listings.Add(1)
		}
	})
	awaitTwoSweeps := func() { // the first has then ended; one listing may be the search for lapsed pins
		t.Helper()
		before := listings.Load()
		eventually(t, "the broker has looked for objects to delete", func() error { return unless(listings.Load() >= before+3, "not yet") })
	}
	ended := make(chan string, 1)
	go func() {
		output, err := (&bucket{t: t, server: &slow.Server}).try("backup", to, "--brokers", c.Node(1).Addr)
		ended <- fmt.Sprint(output, err)
	}()
	select {
	case <-reached:
	case output := <-ended:
		t.Fatalf("the backup ended with %s", output)
	}
	referred := b.segments()
	tp.delete()
	awaitTwoSweeps()
	close(resume)
	<-ended
	if left := b.segments(); len(left) < len(referred) || len(referred) == 0 {
		t.Fatalf("of %q, %q are left", referred, left)
	}

	// A generation that cannot be read keeps its pin, and a schedule's target is copied.
	c.create("later", 1, tieredTopic).fillAndUpload(6)
	b.backUp("and references to", c, to)
	generations := b.list("backup/generations/")
	last := generations[len(generations)-1]
	intact, err := objstore.GetBytes(t.Context(), b.store, last, 0, objstore.Whole)
	must(t, errors.Join(err, objstore.PutBytes(t.Context(), b.store, last, []byte("damaged"))))
	c.create("schedule", 1, settings{"delivery.target.topic": "later"})
	b.backUp("KiB) to "+to, c, to)
	c.cli("topic", "delete", "schedule")
	c.cli("topic", "delete", "later")
	awaitTwoSweeps()
	must(t, objstore.PutBytes(t.Context(), b.store, last, intact))
	b.expect("and references to", "restore", to, "--check", "--generation", fmt.Sprint(len(generations)))
}

// Another server's bucket of the same name must not be taken for the cluster's, even if it is a copy of that.
func TestTieredRecordsAreCopiedToAnotherBucket(t *testing.T) {
	t.Parallel()
	b, other, to := startBucket(t), startBucket(t), bucketURL+"backup"
	c := b.prepareBroker()
	must(t, c.Run())
	tp := c.create("events", 1, tieredTopic)
	for range 2 {
		tp.fillAndUpload(6)
		other.backUp("KiB) to "+to, c, to)
	}
	if files := other.list("backup/records/"); len(files) != 2 || b.list("tiered/pins/") != nil {
		t.Errorf("the backup has %q, and the pins are %q", files, b.list("tiered/pins/"))
	}
	other.expect("Dropped 1 of 2", "backup", to, "--prune", "--keep-last", "1", "--keep-daily", "0", "--keep-weekly", "0")
	copied := prepare(t, rig.ClusterOptions{Nodes: 1})
	other.expect("Restored", "restore", to, "--data-dir", copied.Node(1).DataDir)
	must(t, copied.Run())
	tp.on(copied).expectContents(0, tp.contents(0))

	for _, name := range b.list("tiered/") {
		data, err := objstore.GetBytes(t.Context(), b.store, name, 0, objstore.Whole)
		must(t, err)
		must(t, objstore.PutBytes(t.Context(), other.store, name, data))
	}
	other.expectFailure("the brokers do not see", "backup", to, "--brokers", c.Node(1).Addr)
	if pins := other.list("tiered/pins/"); pins != nil {
		t.Errorf("the failed run has left %q", pins)
	}

	// The previous release's backup can be read from a bucket too.
	must(t, fs.WalkDir(os.DirFS(formatOneBackup), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(formatOneBackup, name))
		must(t, err)
		return objstore.PutBytes(t.Context(), other.store, "old/"+name, data)
	}))
	other.expect("Restored", "restore", bucketURL+"old", "--data-dir", t.TempDir())
	other.expectFailure("holds no complete backup", "restore", bucketURL+"nothing", "--check")
	other.expectFailure("NoSuchBucket", "backup", "s3://missing/backup", "--list")
}

func TestTieredProducersAndInheritedObjectsAfterARestore(t *testing.T) {
	t.Parallel()
	b, to := startBucket(t), bucketURL+"backup"
	old := b.prepareBroker()
	must(t, old.Run())
	tp := old.create("events", 1, tieredTopic)
	for i := range int32(3) {
		tp.store(sequenced(i, []byte("once")))
	}
	tp.fillAndUpload(12)

	// A run whose pin has lapsed cannot know that the objects of its point are still there.
	var puts atomic.Int32
	lapsing := b.server.StartProxy()
	defer lapsing.Close()
	lapsing.Handle(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, ".pin") && puts.Add(1) == 2 {
			pins, err := new(pin.Reader).Current(t.Context(), b.store.Under("tiered/"))
			for name, p := range pins {
				if p.LifetimeMillis > 0 {
					err = b.store.Delete(t.Context(), []string{"tiered/" + name})
				}
			}
			if err != nil {
				t.Error(err)
			}
		}
		lapsing.Forward(w, r)
	})
	(&bucket{t: t, server: &lapsing.Server}).expectFailure("have dropped its pin", "backup", to, "--brokers", old.Node(1).Addr)

	b.backUp("and references to", old, to)
	inherited := b.segments()
	root := "tiered/" + strings.Split(inherited[0], "/")[1] + "/"
	c, _ := b.restoreBroker(to)
	restored := tp.on(c)
	for i := range int32(3) {
		if offset := restored.store(sequenced(i, []byte("once"))); offset != int64(i) {
			t.Errorf("a repeat of the batch at offset %d was stored at %d", i, offset)
		}
	}
	if _, err := restored.produce(1, sequenced(4, nil)); !errors.Is(err, kerr.OutOfOrderSequenceNumber) {
		t.Errorf("a batch after a gap gave %v", err)
	}

	// The backup is deleted by hand. The old cluster runs, and deletes what both have given up.
	must(t, b.store.Delete(t.Context(), b.list("tiered/"+pin.Dir(to))))
	all := restored.contents(0)
	awaitStart := func(offset int64) {
		t.Helper()
		restored.trim(0, offset)
		want := slices.DeleteFunc(slices.Clone(inherited), func(name string) bool {
			o, _ := manifest.ParseBase(path.Base(name))
			return int64(o.To) <= offset
		})
		eventually(t, "only the objects that are needed are left", func() error {
			left := b.list(path.Dir(inherited[0]) + "/")
			return unless(slices.Equal(left, want), "the bucket has %q, want %q", left, want)
		})
		restored.expectContents(offset, all[offset:])
	}
	tp.trim(0, 9)
	awaitStart(6)

	// Once the old cluster is gone, the new one deletes in its place.
	old.Close()
	must(t, b.store.Delete(t.Context(), []string{root + "cluster"}))
	awaitStart(10)
	restored.delete()
	eventually(t, "nothing is left of the old cluster", func() error {
		left := slices.Concat(b.list(root), b.list("tiered/pins/"))
		return unless(len(left) == 0, "the bucket has %q", left)
	})
}
