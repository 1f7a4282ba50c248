package broker

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/authz"
	"millrace/broker/metadata"
)

func TestNothingIsServedOnceACLsAreKnownThatWouldBeIgnored(t *testing.T) {
	t.Parallel()
	r := run(t, testOptions(t.TempDir()))
	client, err := kgo.NewClient(kgo.SeedBrokers(r.Addr()), kgo.RequestRetries(0))
	must(t, err)
	defer client.Close()
	must(t, client.Ping(r.ctx))
	change := metadata.ChangeACLs{Add: []acl.Entry{allow(authz.TopicDelete, "orders")}}
	must(t, r.cluster.Controller.Propose(r.ctx, metadata.Command{ChangeACLs: &change})) // as another node would
	r.cluster.Reconcile(r.ctx)
	if _, err := kmsg.NewPtrMetadataRequest().RequestWith(r.ctx, client.SeedBrokers()[0]); err == nil {
		t.Error("a client is served")
	}
	if leave, err := r.monitor.Console().Enter(); err == nil {
		leave()
		t.Error("the console is served")
	}
}
