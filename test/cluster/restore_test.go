//go:build linux

package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/sealed"
	"millrace/protocol/batch"
	"millrace/test/rig"
)

// formatOneBackup was written by the last release of that format. Its topic orders has the values 2 to 6 and
// a day's retention.ms, and the group billing is at offset 3. The user alice may read that topic.
const formatOneBackup = "testdata/backup-format-1"

var anonymousAdmin = settings{"authorizer.class.name": "standard", "super.users": "User:ANONYMOUS"}

func (c *cluster) expectPrinted(want string, args ...string) {
	c.t.Helper()
	if got := c.cli(args...); !strings.Contains(got, want) {
		c.t.Errorf("%q printed %q, want %q", args, got, want)
	}
}

func TestFormatOneBackupIsRestoredAndContinued(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(formatOneBackup)))
	expectWhole := func(c *cluster) {
		t.Helper()
		if got := c.cli("consume", "orders") + c.cli("consume", "table"); got != "2\n3\n4\n5\n6\nv\n" {
			t.Errorf("the records are %q", got)
		}
		c.expectPrinted("empty", "topic", "list")
		c.expectPrinted("alice", "user", "list")
		c.expectPrinted("User:alice", "acl", "list")
		offsets, err := kadm.NewClient(c.client()).FetchOffsets(t.Context(), "billing")
		must(t, err)
		if offsets["orders"][0].At != 3 {
			t.Errorf("the group's offsets are %v", offsets)
		}
	}
	c, _ := restored(t, dir, anonymousAdmin)
	expectWhole(c)

	// The restored cluster differs from the one that was backed up only in its id.
	data, err := os.ReadFile(filepath.Join(dir, "manifest"))
	must(t, err)
	manifest, err := sealed.Decode[map[string]json.RawMessage](data)
	must(t, err)
	manifest["cluster"] = fmt.Appendf(nil, "%q", c.clusterID(1))
	must(t, os.WriteFile(filepath.Join(dir, "manifest"), sealed.Encode(manifest), 0o600))
	c.cli("topic", "delete", "table")
	c.expectPrinted("copying 0 B. This is generation 2.", "backup", dir)
	c.expectPrinted("Dropped 0 of 2", "backup", dir, "--prune", "--keep-last", "1", "--keep-daily", "0", "--keep-weekly", "0")

	c = prepare(t, rig.ClusterOptions{Nodes: 1, Options: rig.Options{Settings: anonymousAdmin}})
	_, err = millrace(t, "restore", dir, "--generation", "1", "--data-dir", c.Node(1).DataDir)
	must(t, err)
	must(t, c.Run())
	expectWhole(c)
}

func TestRestoredRecordsStayThroughRestartAndGrowth(t *testing.T) {
	t.Parallel()
	c, dir := start(t, rig.ClusterOptions{Nodes: 1, Options: rig.Options{Settings: settings{"log.retention.ms": "-1"}}}), t.TempDir()
	putOld := func(tp *topic) {
		for range 2 {
			var b batch.Builder
			b.Add([]byte("k"), []byte("v"))
			data, _ := b.Finish(1)
			tp.store(data)
		}
	}
	// The new nodes delete by time, by size and by compaction, and the old one by none.
	events := c.create("events", 1, nil)
	putOld(events)
	want := events.contents(0)
	c.cli("backup", dir)
	c.Close()
	c, _ = restored(t, dir, settings{
		"log.retention.bytes": "0", "log.cleanup.policy": "compact,delete", "log.cleaner.max.compaction.lag.ms": "1",
		"log.retention.check.interval.ms": "20", "log.sync.interval.ms": "20", "log.cleaner.backoff.ms": "10",
	})
	events = events.on(c)
	awaitDeletion := func(tp *topic) {
		eventually(t, "the old records have gone", func() error {
			_, err := tp.fetch(tp.leader(0), 1, "")
			return unless(err != nil, "they have not")
		})
	}
	expectKeptBy := func(node int32, newTopic string) {
		t.Helper()
		compacted := c.createOn(newTopic+"-compacted", settings{"cleanup.policy": "compact"}, []int32{node})
		expiring := c.createOn(newTopic, nil, []int32{node})
		putOld(compacted)
		putOld(expiring)
		awaitDeletion(expiring)
		eventually(t, "compaction has run", func() error { return unless(len(compacted.contents(0)) == 1, "it has not") })
		events.expectContents(0, want)
	}
	expectKeptBy(1, "first")
	c.awaitOutput(1, "deletion is held")

	// A client that replaces all of a topic's settings has not chosen to end the hold.
	replies, err := kadm.NewClient(c.client()).AlterTopicConfigsState(t.Context(), nil, "events")
	must(t, err)
	must(t, replies[0].Err)
	c.stop(1)
	c.run(1)
	c.join()
	events.reassign(map[int32][]int32{0: {2}})
	expectKeptBy(2, "second")
	c.expectPrinted("Deletion is held for 1 topic: 'millrace topic resume-cleanup", "cluster", "status")
	c.expectPrinted("deletion is held", "topic", "alter", "events", "--set", "retention.ms=5")
	c.expectPrinted("events  compact,delete  5             0\nWould resume", "topic", "resume-cleanup", "--all", "--dry-run")
	c.expectPrinted("Resumed cleanup of 1 topic.", "topic", "resume-cleanup", "--all")
	awaitDeletion(events)
}

func TestNodeWithoutAuthorizerServesNoClusterWithACLs(t *testing.T) {
	t.Parallel()
	c, _ := restored(t, formatOneBackup, anonymousAdmin)
	dir := t.TempDir()
	for range 2 { // as it joins, and as it comes back
		expectRefusal(t, "the cluster has ACLs (1)", "--node-id", "2", "--data-dir", dir, "--join", c.Node(1).PeerAddr)
	}
}

func TestTheFirstACLStopsNoNodeThatLacksAnAuthorizer(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 1, Options: rig.Options{Settings: anonymousAdmin}})
	binary, err := rig.Binary()
	must(t, err)
	addrs, err := rig.FreeAddrs(2)
	must(t, err)
	open := exec.Command(binary, "serve", "--node-id", "2", "--data-dir", t.TempDir(), "--listen", addrs[0], "--http", "",
		"--peer-listen", addrs[1], "--join", c.Node(1).PeerAddr)
	must(t, open.Start())
	t.Cleanup(func() { _, _ = open.Process.Kill(), open.Wait() })
	c.awaitStatus(addrs[0])
	c.operate("status", "--wait", "1m")

	creation := kmsg.CreateACLsRequestCreation{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "t", ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:alice", Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	request := kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{creation}}
	reply, err := request.RequestWith(t.Context(), c.at(1))
	must(t, err)
	if r := reply.Results[0]; r.ErrorCode != kerr.SecurityDisabled.Code || !strings.Contains(*r.ErrorMessage, "node 2") {
		t.Errorf("the answer is %d, %s", r.ErrorCode, *r.ErrorMessage)
	}
}
