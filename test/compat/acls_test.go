//go:build compat

package compat

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/broker/config"
	"millrace/test/interop"
	"millrace/test/rig"
)

func TestStockACLTool(t *testing.T) {
	k := tools{interop.StartBroker(t, rig.Options{Settings: map[string]string{
		"authorizer.class.name": config.StandardAuthorizer, "allow.everyone.if.no.acl.found": "true",
	}})}
	const topic = "guarded.orders"
	interop.CreateTopic(t, k.broker, topic, 1)
	acls := func(args ...string) []string { return k.run(t, "AclCommand", "", args...) }
	produce := func() error {
		client, err := kgo.NewClient(kgo.SeedBrokers(k.broker.Addr))
		if err != nil {
			return err
		}
		defer client.Close()
		return client.ProduceSync(interop.Context(t), &kgo.Record{Topic: topic}).FirstErr()
	}

	acls("--add", "--allow-principal", "User:ANONYMOUS", "--producer", "--topic", "guarded.", "--resource-pattern-type", "prefixed")
	acls("--add", "--deny-principal", "User:*", "--deny-host", "127.0.0.1", "--operation", "Write", "--topic", topic)
	listed := acls("--list", "--topic", topic, "--resource-pattern-type", "match")
	wantMatch(t, listed, `resourceType=TOPIC, name=guarded\., patternType=PREFIXED`)
	wantMatch(t, listed, `principal=User:ANONYMOUS, host=\*, operation=WRITE, permissionType=ALLOW`)
	wantMatch(t, listed, `principal=User:\*, host=127\.0\.0\.1, operation=WRITE, permissionType=DENY`)
	if err := produce(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Fatalf("a denied producer got %v", err)
	}
	acls("--remove", "--force", "--topic", topic)
	if err := produce(); err != nil {
		t.Fatalf("with the denial removed: %v", err)
	}
}
