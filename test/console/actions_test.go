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

// text returns a reply that the test sends back.
func (v visitor) text(path string) string {
	v.t.Helper()
	status, text := v.call(path, "")
	if status != http.StatusOK {
		v.t.Fatalf("%s: %d %s", path, status, text)
	}
	return text
}

// identity gives the JSON fields with which a change names a topic.
func (v visitor) identity(topic string) string {
	v.t.Helper()
	return fmt.Sprintf(`"topic":%q,"id":%q`, topic, get[struct{ ID string }](v, "/api/topic?topic="+topic).ID)
}

func (s *cluster) expectOffsets(group, topic string, want ...int64) {
	s.t.Helper()
	offsets, err := s.admin.FetchOffsets(s.ctx, group)
	must(s.t, err)
	for partition, at := range want {
		if got, _ := offsets.Lookup(topic, int32(partition)); got.At != at {
			s.t.Errorf("group %s is at %d in partition %d of %s, want %d", group, got.At, partition, topic, at)
		}
	}
}

// join keeps a member in a group until the client is closed.
func (s *cluster) join(group, topic string) *kgo.Client {
	member := s.connect(kgo.SASL(plain.Auth{User: "root", Pass: "root"}.AsMechanism()),
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
	s.visit(1).as("root").await("/api/group?group="+group, `"state":"Stable"`)
	return member
}

func aclOf(user, permission, operation, resource, name string) string {
	return fmt.Sprintf(`{"principal":"User:%s","permission":%q,"operation":%q,"resource":%q,"name":%q,"pattern":"literal","host":"127.0.0.1"}`,
		user, permission, operation, resource, name)
}

// everyAction returns a valid request for each path that needs http.console.mode=manage.
func everyAction(v visitor, topic, group string) map[string]string {
	return map[string]string{
		"/api/settings":       fmt.Sprintf(`{"topic":%q,"settings":{"retention.ms":"1"}}`, topic),
		"/api/partitions":     `{` + v.identity(topic) + `,"partitions":9}`,
		"/api/topic-deletion": `{` + v.identity(topic) + `}`,
		"/api/reset":          v.text("/api/reset-plan?to=end&group=" + group),
		"/api/users":          `{"name":"planted","password":"p"}`,
		"/api/user-deletion":  `{"name":"nobody"}`,
		"/api/acls":           `{"acls":[` + aclOf("planted", "allow", "all", "topic", "*") + `]}`,
		"/api/acl-deletion":   aclOf("watcher", "allow", "describe", "cluster", "kafka-cluster"),
		"/api/quotas":         `{"user":{"name":"planted"},"rates":{"producer_byte_rate":"1"}}`,
	}
}

// TestActionsOverHTTP has parts that share a cluster. It has two nodes, so that some requests cross the peer port.
func TestActionsOverHTTP(t *testing.T) {
	t.Parallel()
	audit := filepath.Join(t.TempDir(), "audit")
	s := startSecured(t, 2, "audit.log.file="+audit+"{node}", oneStatePartition)
	for name, part := range map[string]func(*cluster, visitor){
		"rights": actionsNeedRights, "topics": changesOnlyTheTopicShown, "resets": appliesOnlyACurrentPreview,
		"lockouts": refusesALockout, "input": refusesBadSecurityInput,
	} {
		t.Run(name, func(t *testing.T) {
			s.t = t
			part(s, s.visit(1).as("root"))
		})
	}
	s.t = t
	root := s.visit(1).as("root")
	s.create("audited", 1, 1)
	s.fill("audited", 1, 5)
	s.commit("auditors", "audited", 2)
	root.expect("/api/reset", root.text("/api/reset-plan?to=end&group=auditors"), http.StatusOK, "")
	root.expect("/api/users", `{"name":"ada","password":"hunter2"}`, http.StatusOK, "{}")
	lines, err := os.ReadFile(audit + "1")
	must(t, err)
	for part, want := range map[string]bool{"audited: partition 0 from 2 to 5": true, `user \"ada\"`: true, "hunter2": false} {
		if strings.Contains(string(lines), part) != want {
			t.Errorf("%q is in the audit log: %t\n%s", part, !want, lines)
		}
	}
}

func actionsNeedRights(s *cluster, root visitor) {
	for _, topic := range []string{"kept", "other"} {
		s.create(topic, 2, 1)
		s.fill(topic, 2, 4)
		s.commit("keepers", topic, 1, 1)
	}
	s.allow("watcher", kadm.NewACLs().Clusters().Topics("kept", "other").Groups("keepers").Operations(kadm.OpDescribe))
	s.allow("watcher", kadm.NewACLs().Topics("kept").Groups("keepers").Operations(kadm.OpRead)) // but not the topic other
	s.visit(1).as("watcher").await("/api/reset-plan?group=keepers&topic=kept&to=end", `"offset":"2"`)
	for path, body := range everyAction(root, "kept", "keepers") {
		s.visit(1).expect(path, body, http.StatusUnauthorized, "")
		s.visit(1).as("nobody").expect(path, body, http.StatusForbidden, "")
		s.visit(1).as("watcher").expect(path, body, http.StatusForbidden, "")
		for header, value := range map[string]string{"Sec-Fetch-Site": "cross-site", "Origin": "null", "Millrace-Console": ""} {
			root.with(func(r *http.Request) {
				root.change(r)
				r.Header.Set(header, value)
			}).expect(path, body, http.StatusForbidden, "the request")
		}
	}
	for _, path := range []string{"/api/users", "/api/acls", "/api/quotas", "/api/topic?topic=kept", "/api/reset-plan?group=keepers&to=end"} {
		s.visit(1).as("nobody").expect(path, "", http.StatusForbidden, "ACLs")
	}
	s.expectOffsets("keepers", "kept", 1, 1)
	root.expect("/api/topic?topic=kept", "", http.StatusOK, `"partitions":2`)
	root.expect("/api/settings?topic=kept", "", http.StatusOK, `{"name":"retention.ms","value":"-1","own":false}`)
	for _, list := range []string{"users", "acls", "quotas"} {
		root.expect("/api/"+list+"?q=planted", "", http.StatusOK, `"total":0`)
	}
}

func changesOnlyTheTopicShown(s *cluster, root visitor) {
	s.create("twice", 1, 1)
	s.commit("twice", "twice", 0)
	first := root.identity("twice")
	root.expect("/api/topic-deletion", "{"+first+"}", http.StatusOK, "")
	root.expect("/api/topic-deletion", "{"+first+"}", http.StatusNotFound, "does not exist")
	s.create("twice", 1, 1)
	root.expect("/api/topic-deletion", "{"+first+"}", http.StatusConflict, "created again")
	root.expect("/api/partitions", "{"+first+`,"partitions":2}`, http.StatusConflict, "created again")
	root.expect("/api/partitions", "{"+root.identity("twice")+`,"partitions":1}`, http.StatusBadRequest, "must be higher")
	root.expect("/api/settings", `{"topic":"twice","settings":{"min.insync.replicas":"2"}}`, http.StatusBadRequest, "replication factor of 1")
	root.expect("/api/settings", `{"topic":"twice","settings":{"retention.ms":"soon"}}`, http.StatusBadRequest, "retention.ms")

	offsets := root.identity("__consumer_offsets")
	root.expect("/api/topic-deletion", "{"+offsets+"}", http.StatusBadRequest, "own state")
	root.expect("/api/partitions", "{"+offsets+`,"partitions":99}`, http.StatusBadRequest, "own state")
	root.expect("/api/settings", `{"topic":"_schemas","settings":{"cleanup.policy":"delete"}}`, http.StatusBadRequest, "own state")
}

func appliesOnlyACurrentPreview(s *cluster, root visitor) {
	const plan = "/api/reset-plan?group=movers&"
	s.create("moved", 2, 1)
	s.fill("moved", 2, 10)
	s.commit("movers", "moved", 1, 1)
	for query, why := range map[string]string{
		"to=6&topic=moved": "out of range", "to=3": "one topic", "to=soon": "start, end", "time=2026-01-31": "zone",
	} {
		root.expect(plan+query, "", http.StatusBadRequest, why)
	}
	root.expect(plan+"to=end&topic=moved&partition=2", "", http.StatusNotFound, "partition 2")

	toEnd := root.text(plan + "to=end")
	s.fill("moved", 2, 2)
	for node := 1; node <= 2; node++ { // the second is a retry
		s.visit(node).as("root").expect("/api/reset", toEnd, http.StatusOK, "")
		s.expectOffsets("movers", "moved", 5, 5)
	}
	root.expect("/api/reset", root.text(plan+"time=2025-03-03T12:00:05Z"), http.StatusOK, "")
	s.expectOffsets("movers", "moved", 3, 2)

	toStart := root.text(plan + "to=start")
	s.commit("movers", "moved", 3, 4)
	root.expect("/api/reset", toStart, http.StatusConflict, "changed since the preview")
	toStart = root.text(plan + "to=start")
	var trim kadm.Offsets
	trim.AddOffset("moved", 1, 2, -1)
	_, err := s.admin.DeleteRecords(s.ctx, trim)
	must(s.t, err)
	root.expect("/api/reset", toStart, http.StatusConflict, "no longer has offset 0")
	toStart = root.text(plan + "to=start")
	member := s.join("movers", "moved")
	root.expect("/api/reset", toStart, http.StatusConflict, "has members")
	member.Close()
	s.expectOffsets("movers", "moved", 3, 4)

	s.startShareGroup("sharers", "moved")
	root.expect("/api/reset", root.text("/api/reset-plan?group=sharers&topic=moved&partition=0&to=4"), http.StatusOK, "")
	root.await("/api/group?group=sharers", `"partition":0,"committed":4`)
}

func refusesALockout(s *cluster, root visitor) {
	own, reader := aclOf("reader", "allow", "alter", "cluster", "kafka-cluster"), s.visit(1).as("reader")
	root.expect("/api/acls", `{"acls":[`+own+`]}`, http.StatusOK, "")
	reader.expect("/api/acl-deletion", own, http.StatusConflict, "lock you out")
	for _, operation := range []string{"all", "alter", "describe"} {
		reader.expect("/api/acls", `{"acls":[`+aclOf("*", "deny", operation, "cluster", "kafka-cluster")+`]}`, http.StatusConflict, "lock you out")
	}
	reader.expect("/api/user-deletion", `{"name":"reader"}`, http.StatusConflict, "signed in as")
	reader.expect("/api/users", `{"name":"reader","password":"p","exists":true}`, http.StatusConflict, "signed in as")

	wider := aclOf("reader", "allow", "all", "cluster", "kafka-cluster")
	reader.expect("/api/acls", `{"acls":[`+wider+`]}`, http.StatusOK, "")
	reader.expect("/api/acl-deletion", own, http.StatusOK, "")
	root.expect("/api/acl-deletion", wider, http.StatusOK, "")
	root.expect("/api/acl-deletion", wider, http.StatusNotFound, "does not exist")
}

func refusesBadSecurityInput(_ *cluster, root visitor) {
	root.expect("/api/users", `{"name":"nobody","password":"p"}`, http.StatusConflict, "already exists")
	root.expect("/api/users", `{"name":"blank","password":""}`, http.StatusBadRequest, "empty")
	root.expect("/api/user-deletion", `{"name":"missing"}`, http.StatusNotFound, "does not exist")
	root.expect("/api/acls", `{"acls":[`+aclOf("a", "allow", "read", "topic", "web.*")+`]}`, http.StatusBadRequest, "matches no topic")
	root.expect("/api/acls", `{"acls":[`+aclOf("a", "allow", "write", "group", "g")+`]}`, http.StatusBadRequest, "no operation write")
	root.expect("/api/acl-deletion", aclOf("watcher", "any", "any", "any", "kept"), http.StatusBadRequest, "any")
	root.expect("/api/quotas", `{"user":{"name":"User:a"},"rates":{"producer_byte_rate":"1"}}`, http.StatusBadRequest, "without User:")
	root.expect("/api/quotas", `{"user":{"name":"a"},"rates":{"request_percentage":"NaN"}}`, http.StatusBadRequest, "request_percentage")
	root.expect("/api/quotas", `{"user":{"name":""},"rates":{"producer_byte_rate":"1"}}`, http.StatusBadRequest, "needs a user")
}

func TestTheModeBoundsWhatTheConsoleChanges(t *testing.T) {
	t.Parallel()
	for setting, creation := range map[string]int{
		"http.console.mode=read-only": http.StatusForbidden, "http.allowed.hosts=proxy.test": http.StatusOK,
	} {
		s := start(t, 1, []string{setting})
		s.create("kept", 1, 1)
		s.commit("keepers", "kept", 0)
		v := s.visit(1)
		for path, body := range everyAction(v, "kept", "keepers") {
			v.expect(path, body, http.StatusForbidden, "http.console.mode=manage")
		}
		v.expect("/api/topics", `{"name":"new"}`, creation, "")
		v.expect("/api/records", `{"topic":"kept"}`, creation, "")
		v.expect("/api/producers", `{"topic":"kept"}`, creation, "")
		if creation != http.StatusOK {
			v.expect("/api/schemas", `{}`, creation, "read-only")
		}
	}
}

func TestAForwardedPortWithoutALoginManagesOnlyIfToldTo(t *testing.T) {
	t.Parallel()
	for mode, manages := range map[string]bool{"auto": false, "manage": true} {
		s := start(t, 1, []string{"http.console.mode=" + mode})
		s.create("kept", 1, 1)
		const change = `{"topic":"kept","settings":{"retention.ms":"1000"}}`
		s.visit(1).expect("/api/settings", change, http.StatusOK, "")
		for _, forward := range []func(*http.Request){
			func(r *http.Request) { r.Host = "192.0.2.1:9644" },
			func(r *http.Request) { r.Header.Set("X-Forwarded-For", "192.0.2.2") },
		} {
			v := s.visit(1).with(forward)
			if manages {
				v.expect("/api/settings", change, http.StatusOK, "")
			} else {
				v.expect("/api/settings", change, http.StatusForbidden, "http.console.mode=manage")
				v.expect("/api/session", "", http.StatusOK, `"mode":"write"`)
			}
		}
	}
}
