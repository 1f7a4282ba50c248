package broker

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/auth"
	"millrace/broker/metadata"
	"millrace/internal/vfs"
	"millrace/replication"
)

// hangChanges holds every change under a directory. A test that uses it cannot be parallel.
func hangChanges(t *testing.T, dir string) (reached <-chan struct{}, release func()) {
	waiting, released := make(chan struct{}, 1), make(chan struct{})
	undo := vfs.Interpose(func(c vfs.Change, do func() error) error {
		if strings.HasPrefix(c.Path, dir) {
			if c.Verb == vfs.OpRemove {
				offer(waiting, struct{}{})
			}
			<-released
		}
		return do()
	})
	release = sync.OnceFunc(func() {
		close(released)
		undo()
	})
	t.Cleanup(release)
	return waiting, release
}

func TestARemovalThatHangsHoldsUpNoOtherChange(t *testing.T) {
	options := guardedOptions(t)
	options.Config.MoreDirs = []string{t.TempDir()}
	g := startGuarded(t, options)
	g.topic("doomed")
	reached, release := hangChanges(t, options.Config.MoreDirs[0])
	g.check(g.deleteTopic(g.ctx, g.controller.State().Topics["doomed"]))
	<-reached
	_, err := g.createTopic(g.ctx, kmsg.CreateTopicsRequestTopic{Topic: "new", NumPartitions: 1, ReplicationFactor: 1}, false)
	g.check(err)
	g.until("the new topic is in force", func() bool { return g.partitions.View().Topic("new") != nil })
	if len(g.controller.State().Removals) == 0 {
		t.Error("the removal was reported before it had ended")
	}
	release()
	g.until("the removal is reported", func() bool { return len(g.controller.State().Removals) == 0 })
}

func TestACLsAreFollowedWhileReplicasAreHeldUp(t *testing.T) {
	t.Parallel()
	g := startGuarded(t, guardedOptions(t))
	g.partitions.Reconcile(g.ctx, func() (*metadata.State, error) {
		for _, name := range []string{"a", "b", "c"} {
			before := g.authorizer.index.Load()
			g.check(g.controller.Propose(g.ctx, metadata.Command{ChangeACLs: &metadata.ChangeACLs{Add: []acl.Entry{allow(topicDescribe, name)}}}))
			g.until("the ACL is in force", func() bool { return g.authorizer.index.Load() != before })
		}
		return g.controller.State(), nil
	})
}

func TestARevocationReachesANodeWhoseOwnDiskIsHung(t *testing.T) {
	options, nodes := startGuardedCluster(t, 500*time.Millisecond)
	at := int(nodes[0].leaderNode(replication.ControllerGroup)+3) % 3 // the node after the leader
	hung, sound := nodes[at], nodes[(at+1)%3]
	allowed := func() bool {
		return hung.Allows(auth.Identity{Principal: auth.Anonymous, Host: "127.0.0.1"}, acl.Describe, acl.Cluster, acl.ClusterName)
	}
	change := func(c metadata.ChangeACLs) {
		sound.until("the change", func() bool { return sound.controller.Propose(sound.ctx, metadata.Command{ChangeACLs: &c}) == nil })
	}
	entries := []acl.Entry{allow(clusterDescribe, "")}
	change(metadata.ChangeACLs{Add: entries})
	hung.until("the ACL", allowed)
	_, release := hangChanges(t, options[at].Config.DataDir)
	defer release()
	change(metadata.ChangeACLs{Remove: entries})
	hung.until("the revocation", func() bool { return !allowed() })
	release()
	hung.until("its own metadata", func() bool {
		if allowed() {
			t.Fatal("the revoked ACL has come back")
		}
		return hung.remoteAccess.rules.Load() == nil
	})
	must(t, CloseTogether([]*Broker{nodes[0].Broker, nodes[1].Broker, nodes[2].Broker}))
}
