package broker

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/auth"
	"millrace/broker/config"
	"millrace/broker/metadata"
)

func TestSideDoorsAreNamed(t *testing.T) {
	const acls = "authorizer.class.name=standard "
	for settings, want := range map[string]string{
		"":                    "",
		"http.listener=:9644": "http.console.enable",
		"http.listener=192.0.2.1:9644 listeners=198.51.100.1:9092": "http.console.enable",
		"http.listener=192.0.2.1:9644 listeners=192.0.2.1:9092":    "",
		"http.listener=:9644 listeners=0.0.0.0:9092":               "",
		"http.listener=:9644 http.console.enable=false":            "",
		"http.listener=:9644 http.console.enable=TRUE":             "",
		acls + "http.listener=:9644":                               "",
		"peer.listener=192.0.2.1:9093":                             "",
		acls + "peer.listener=192.0.2.1:9093":                      "peer.secret.file",
		acls + "peer.listener=localhost:9093":                      "",
		acls + "peer.listener=192.0.2.1:9093 peer.secret.file=s":   "",

		acls + "peer.listener=192.0.2.1:9093 peer.secret.file=s peer.secret.mode=use": "no ACL holds",
	} {
		c, _, err := config.Load(config.Inputs{Set: strings.Fields(settings)})
		if err != nil {
			t.Fatalf("%s: %v", settings, err)
		}
		if got := strings.Join(sideDoors(&c), "\n"); (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", settings, got, want)
		}
		wantOff := want == "http.console.enable" || strings.HasSuffix(settings, "enable=false")
		if off := monitoring(&c).Console == "false"; off != wantOff {
			t.Errorf("%s: the console is off: %t", settings, off)
		}
	}
}

func TestTheConsoleDeniesNothingBeforeTheACLsAreKnown(t *testing.T) {
	host := consoleHost{&Broker{authorizer: newAuthorizer(config.Access{Authorizer: config.StandardAuthorizer, SuperUsers: []string{"User:root"}})}}
	host.recovered.Store(true)
	as := func(p auth.Principal) context.Context { return auth.With(t.Context(), auth.Identity{Principal: p}) }
	if allowed, err := host.May(as("User:root"), acl.Describe, acl.Cluster, acl.ClusterName); !allowed || err != nil {
		t.Errorf("a super user gets %v, %v", allowed, err)
	}
	if allowed, err := host.May(as("User:ada"), acl.Describe, acl.Cluster, acl.ClusterName); allowed || !errors.Is(err, errStaleACLs) {
		t.Errorf("another gets %v, %v", allowed, err)
	}
	if _, err := host.Request(as("User:ada"), host.Self(), kmsg.NewPtrMetadataRequest()); !errors.Is(err, errStaleACLs) {
		t.Errorf("a relayed request gets %v", err)
	}
}

func TestNothingIsServedOnceACLsAreKnownThatWouldBeIgnored(t *testing.T) {
	t.Parallel()
	r := run(t, testOptions(t.TempDir()))
	client, err := kgo.NewClient(kgo.SeedBrokers(r.Addr()), kgo.RequestRetries(0))
	must(t, err)
	defer client.Close()
	must(t, client.Ping(r.ctx))
	change := metadata.ChangeACLs{Add: []acl.Entry{allow(topicDelete, "orders")}}
	must(t, r.controller.Propose(r.ctx, metadata.Command{ChangeACLs: &change})) // as another node would
	r.reconcile(r.ctx)
	if _, err := kmsg.NewPtrMetadataRequest().RequestWith(r.ctx, client.SeedBrokers()[0]); err == nil {
		t.Error("a client is served")
	}
	if leave, err := (consoleHost{r.Broker}).Enter(); err == nil {
		leave()
		t.Error("the console is served")
	}
}

func TestUsersMayComeBeforeTheirListener(t *testing.T) {
	settings, users := config.Default(), map[string]metadata.User{"ada": {}}
	must(t, checkProtection(&settings, &metadata.State{Users: users}, false))
	held := map[string]*metadata.Topic{"t": {Settings: map[string]string{config.CleanupHold: "true"}}}
	must(t, checkProtection(&settings, &metadata.State{Users: users, Topics: held}, true))
}
