package console

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

// startSecured has ACLs, and users whose passwords are their names. Only root has any rights.
func startSecured(t *testing.T, nodes int, more ...string) *cluster {
	users, secret := filepath.Join(t.TempDir(), "users"), filepath.Join(t.TempDir(), "secret")
	must(t, os.WriteFile(users, []byte("root=root\nnobody=nobody\nreader=reader\nwatcher=watcher\n"), 0o600))
	must(t, os.WriteFile(secret, []byte(strings.Repeat("s", 32)), 0o600))
	settings := []string{
		"listeners=SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms=PLAIN", "sasl.first.users.file=" + users, "peer.secret.file=" + secret,
		"connection.failed.authentication.delay.ms=0", "authorizer.class.name=standard", "super.users=User:root", "http.pprof.enable=true",
	}
	return start(t, nodes, append(settings, more...), kgo.SASL(plain.Auth{User: "root", Pass: "root"}.AsMechanism()))
}

func (s *cluster) allow(user string, rights *kadm.ACLBuilder) {
	s.t.Helper()
	results, err := s.admin.CreateACLs(s.ctx, rights.Allow("User:"+user).AllowHosts("127.0.0.1").ResourcePatternType(kadm.ACLPatternLiteral))
	must(s.t, err)
	for _, r := range results {
		must(s.t, r.Err)
	}
}

func (v visitor) as(user string) visitor {
	return v.with(func(r *http.Request) { r.SetBasicAuth(user, user) })
}

// Each topic has a leader on every node, so the identity must cross the peer port too.
func TestTheACLsOfTheKafkaPortHold(t *testing.T) {
	const nodes = 2
	s := startSecured(t, nodes)
	for _, topic := range []string{"open", "secret"} {
		s.create(topic, nodes, 1)
		s.fill(topic, nodes, 4)
		s.commit("team", topic, 1, 1)
		s.commit("secret-team", topic, 0, 0)
	}
	s.allow("watcher", kadm.NewACLs().Clusters().Operations(kadm.OpDescribe))
	s.allow("reader", kadm.NewACLs().Groups("team").Operations(kadm.OpDescribe))
	s.allow("reader", kadm.NewACLs().Topics("open").Operations(kadm.OpRead))
	for node := 1; node <= nodes; node++ {
		s.visit(node).as("reader").await("/api/topics", `"name":"open"`)
	}

	refused := []string{
		"/api/partitions?topic=secret", "/api/partitions?topic=missing", "/api/settings?topic=secret", "/api/records?topic=secret&from=oldest",
		"/api/group?group=secret-team", "/api/group?group=missing", "/debug/pprof/heap",
	}
	clusterWide := []string{"/api/cluster", "/api/traffic", "/metrics"}
	for node := 1; node <= nodes; node++ {
		v := s.visit(node)
		for _, path := range append(refused, "/", "/metrics", "/api/topics") {
			v.expect(path, "", http.StatusUnauthorized, "")
			v.as("stranger").expect(path, "", http.StatusUnauthorized, "")
		}
		for _, user := range []string{"nobody", "reader", "watcher"} {
			u := v.as(user)
			for _, path := range refused {
				u.expect(path, "", http.StatusForbidden, "")
			}
			u.expect("/api/topics", `{"name":"planted"}`, http.StatusForbidden, "ACLs")
			for partition := range nodes {
				u.expect("/api/records", fmt.Sprintf(`{"topic":"open","partition":%d}`, partition), http.StatusForbidden, "ACLs")
				u.expect("/api/records", fmt.Sprintf(`{"topic":"secret","partition":%d}`, partition), http.StatusForbidden, "ACLs")
			}
			for _, path := range append(clusterWide, "/api/topics?sort=size&cache=1", "/api/groups?sort=lag", "/api/group?group=team") {
				_, text := u.call(path, "")
				// As in Kafka, whoever may describe the cluster may list every group's name.
				if user == "watcher" && strings.HasPrefix(path, "/api/groups") {
					text = strings.ReplaceAll(text, `"name":"secret-team"`, "")
				}
				if strings.Contains(text, "secret") {
					t.Errorf("%s is shown at %s: %s", user, path, text)
				}
			}
		}
		for _, path := range clusterWide {
			v.as("nobody").expect(path, "", http.StatusForbidden, "User:nobody")
			v.as("watcher").expect(path, "", http.StatusOK, "")
		}
		v.as("nobody").expect("/api/topics", "", http.StatusOK, `"rows":[]`)
		v.as("nobody").expect("/api/groups", "", http.StatusOK, `"rows":[]`)
		v.as("reader").expect("/api/topics?cache=1", "", http.StatusOK, `{"records":4,"lag":-1,"bytes":-1,"cached":-1,"name":"open"`)
		v.as("reader").expect("/api/topics", "", http.StatusOK, `"traffic":null`)
		v.as("reader").expect("/api/partitions?topic=open", "", http.StatusOK, `"traffic":null`)
		v.as("reader").expect("/api/partitions?topic=open", "", http.StatusOK, `"end":2,"bytes":-1,"cached":-1`)
		v.as("reader").expect("/api/group?group=team", "", http.StatusOK, `"topics":["open"],"lag":2`)
		if got := get[records](v.as("reader"), "/api/records?topic=open&from=oldest").numbers(); len(got) != 4 {
			t.Errorf("the reader is shown %v", got)
		}
	}
	root := s.visit(1).as("root")
	root.expect("/api/topics?q=planted", "", http.StatusOK, `"total":0`)
	root.expect("/api/topics?q=open", "", http.StatusOK, `"records":4,`)
	root.expect("/api/topics?q=secret", "", http.StatusOK, `"records":4,`)
	root.expect("/debug/pprof/heap", "", http.StatusOK, "")

	s.allow("watcher", kadm.NewACLs().Topics("secret").Operations(kadm.OpDescribe))
	for node := 1; node <= nodes; node++ {
		s.visit(node).as("watcher").await("/api/topics", `"name":"secret"`)
	}
	for partition := range nodes {
		s.visit(1).as("watcher").expect(fmt.Sprint("/api/records?topic=secret&from=oldest&partition=", partition), "", http.StatusForbidden, "ACLs")
	}
}
