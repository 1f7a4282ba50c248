package embedded_test

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/broker/embedded"
)

func TestStoredACLsNeedAnAuthorizer(t *testing.T) {
	dir := t.TempDir()
	cluster := start(t, embedded.Options{
		Dir: dir, Settings: map[string]string{"authorizer.class.name": "standard", "super.users": "User:ANONYMOUS"},
	})
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...))
	must(t, err)
	entry := kadm.NewACLs().Allow("User:ada").AllowHosts().Topics("t").Operations(kadm.OpRead).ResourcePatternType(kadm.ACLPatternLiteral)
	_, err = kadm.NewClient(client).CreateACLs(patient(t), entry)
	client.Close()
	must(t, errors.Join(err, cluster.Close()))
	expectRefusal(t, embedded.Options{Dir: dir}, "the cluster has ACLs (1)")
	start(t, embedded.Options{Dir: dir, Settings: map[string]string{"allow.unprotected.access": "true"}})
}

func TestDirIsNoURL(t *testing.T) {
	t.Chdir(t.TempDir())
	expectRefusal(t, embedded.Options{Dir: "s3://bucket"}, "begins a URL")
}
