package broker

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/authz"
	"millrace/broker/metadata"
	"millrace/broker/topicadmin"
	"millrace/internal/vfs"
	"millrace/replication"
)

// hangChanges holds every change under a directory. A test that uses it cannot be parallel.
func hangChanges(t *testing.T, dir string) (reached <-chan struct{}, release func()) {
	waiting, released := make(chan struct{}, 1), make(chan struct{})
	undo := vfs.Interpose(func(c vfs.Change, do func() error) error {
		if strings.HasPrefix(c.Path, dir) {
			if c.Verb == vfs.OpRemove {
				select {
				case waiting <- struct{}{}:
				default:
				}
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
	g.topic("deleted")
	reached, release := hangChanges(t, options.Config.MoreDirs[0])
	deletion := topicadmin.Deletion{Topic: g.cluster.State().Topics["deleted"]}
	g.topics.DeleteAll(g.ctx, []*topicadmin.Deletion{&deletion})
	g.check(deletion.Err)
	<-reached
	_, err := g.topics.Create(g.ctx, kmsg.CreateTopicsRequestTopic{Topic: "new", NumPartitions: 1, ReplicationFactor: 1}, false)
	g.check(err)
	g.until("the new topic is in force", func() bool { return g.cluster.View().Topic("new") != nil })
	if len(g.cluster.State().Removals) == 0 {
		t.Error("the removal was reported before it had ended")
	}
	release()
	g.until("the removal is reported", func() bool { return len(g.cluster.State().Removals) == 0 })
}

func TestACLsAreFollowedWhileReplicasAreHeldUp(t *testing.T) {
	t.Parallel()
	g := startGuarded(t, guardedOptions(t))
	g.cluster.Partitions.Reconcile(g.ctx, func() (*metadata.State, error) {
		for _, name := range []string{"a", "b", "c"} {
			g.check(g.cluster.Controller.Propose(g.ctx, metadata.Command{ChangeACLs: &metadata.ChangeACLs{Add: []acl.Entry{allow(authz.TopicDescribe, name)}}}))
			g.until("the ACL is in force", func() bool { return g.allows(anonymous, authz.TopicDescribe, name) })
		}
		return g.cluster.State(), nil
	})
}

func TestARevocationReachesANodeWhoseOwnDiskIsHung(t *testing.T) {
	options, nodes := startGuardedCluster(t, 500*time.Millisecond)
	at := int(nodes[0].cluster.Leader(replication.ControllerGroup)+3) % 3 // the node after the leader
	hung, healthy := nodes[at], nodes[(at+1)%3]
	allowed := func() bool {
		return hung.allows(anonymous, authz.ClusterDescribe, acl.ClusterName)
	}
	change := func(c metadata.ChangeACLs) {
		healthy.until("the change", func() bool {
			return healthy.cluster.Controller.Propose(healthy.ctx, metadata.Command{ChangeACLs: &c}) == nil
		})
	}
	entries := []acl.Entry{allow(authz.ClusterDescribe, "")}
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
		return !hung.access.UsesRemote()
	})
	must(t, CloseAll([]*Broker{nodes[0].Broker, nodes[1].Broker, nodes[2].Broker}))
}
