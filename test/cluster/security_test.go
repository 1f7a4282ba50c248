//go:build linux

package cluster

import (
	"bytes"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/rig"
)

func startSecured(t *testing.T, how rig.SecurityOptions) (*cluster, *rig.Security, func(user string, more ...kgo.Opt) *kgo.Client) {
	t.Helper()
	security, err := rig.NewSecurity(t.TempDir(), how)
	must(t, err)
	c := start(t, rig.ClusterOptions{Options: rig.Options{Security: security}})
	return c, security, func(user string, more ...kgo.Opt) *kgo.Client {
		options, err := security.ClientOptions(user, "SCRAM-SHA-512")
		must(t, err)
		return c.client(append(options, more...)...)
	}
}

func TestSecuredClusterReplicatesUsersAndRecords(t *testing.T) {
	t.Parallel()
	for name, how := range map[string]rig.SecurityOptions{"secret": {Protocol: "SASL_PLAINTEXT"}, "TLS": {Protocol: "SASL_SSL", PeerTLS: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, _, as := startSecured(t, how)
			admin, value := kadm.NewClient(as(rig.Admin)), bytes.Repeat([]byte("records "), 100_000)
			eventually(t, "a user is added", func() error {
				results, err := admin.AlterUserSCRAMs(t.Context(), nil,
					[]kadm.UpsertSCRAM{{User: "bob", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: rig.Password("bob")}})
				return unless(err == nil && results.Ok(), "%v: %v", results, err)
			})
			_, err := admin.CreateTopic(t.Context(), 1, 3, nil, "orders")
			must(t, err)
			must(t, as(rig.Admin, kgo.ProducerBatchCompression(kgo.NoCompression())).ProduceSync(t.Context(),
				&kgo.Record{Topic: "orders", Value: value}).FirstErr())

			must(t, c.Node(3).Wipe())
			c.run(3)
			seed := as("bob", kgo.SeedBrokers(c.Node(3).Addr)).SeedBrokers()[0]
			eventually(t, "the wiped node knows the user and has the records", func() error {
				reply, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), seed)
				if err != nil {
					return err
				}
				for _, b := range reply.Brokers {
					if address := net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))); address != c.Node(int(b.NodeID)).Addr {
						t.Fatalf("node %d is given as %s", b.NodeID, address)
					}
				}
				return unless(len(reply.Brokers) == 3 && len(reply.Topics) == 1 && len(reply.Topics[0].Partitions[0].ISR) == 3, "%+v", reply)
			})
			if got := as("bob", kgo.ConsumeTopics("orders")).PollFetches(t.Context()).Records(); len(got) != 1 || !bytes.Equal(got[0].Value, value) {
				t.Errorf("%d records came back, or a changed one", len(got))
			}
			_, err = c.Node(3).Metric(t.Context(), "millrace_")
			must(t, err)
		})
	}
}

func TestAClientsCertificateOrAnotherSecretJoinsNoCluster(t *testing.T) {
	t.Parallel()
	for _, peerTLS := range []bool{true, false} {
		security, err := rig.NewSecurity(t.TempDir(), rig.SecurityOptions{Protocol: "SSL", MutualTLS: true, PeerTLS: peerTLS})
		must(t, err)
		c := start(t, rig.ClusterOptions{Nodes: 1, Options: rig.Options{Security: security}})
		wrong, complaint := settings{"cluster.join": c.Node(1).PeerAddr, "peer.listener": "127.0.0.1:0", "node.id": "2"}, "different secrets"
		if peerTLS {
			wrong["ssl.keystore.location"], err = security.Authority.Issue("alice")
			complaint = `peer.principals does not name \"User:alice\"`
		} else {
			wrong["peer.secret.file"] = filepath.Join(t.TempDir(), "secret")
			err = os.WriteFile(wrong["peer.secret.file"], []byte(strings.Repeat("x", 16)), 0o600)
		}
		must(t, err)
		stranger, err := rig.Prepare(rig.Options{Kind: rig.Millrace, Dir: t.TempDir(), Security: security, Settings: wrong})
		must(t, err)
		must(t, stranger.Launch())
		t.Cleanup(stranger.Kill)
		c.awaitOutput(1, complaint)
		if strings.Contains(c.Node(1).Output(), "a node is up") {
			t.Error("the stranger was let in")
		}
	}
}
