package console

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

func TestDenialsAreAuditedAndWhatListsLeaveOutIsNot(t *testing.T) {
	file := filepath.Join(t.TempDir(), "audit")
	s := startSecured(t, 1, "audit.log.file="+file)
	s.create("secret", 1, 1)
	s.commit("secret-team", "secret", 0)
	s.allow("watcher", kadm.NewACLs().Clusters().Operations(kadm.OpDescribe))
	nobody, watcher := s.visit(1).as("nobody"), s.visit(1).as("watcher")

	for _, path := range []string{"/api/cluster", "/api/topics", "/api/groups", "/api/groups?sort=lag"} {
		watcher.expect(path, "", http.StatusOK, "")
	}
	if got := watcher.scrape()["millrace_group_lag_complete"]; got != 1 {
		t.Errorf("millrace_group_lag_complete is %v, though nothing that the scraper may see is left out", got)
	}
	nobody.expect("/api/topics", "", http.StatusOK, "")
	for _, path := range []string{"/metrics", "/debug/pprof/heap", "/api/group?group=secret-team", "/api/settings?topic=secret"} {
		nobody.expect(path, "", http.StatusForbidden, "")
	}

	data, err := os.ReadFile(file)
	must(t, err)
	var got []string
	for text := range strings.Lines(string(data)) {
		var l struct{ Audit, Principal, Host, API, Operation, Resource, Name string }
		must(t, json.Unmarshal([]byte(text), &l))
		if l.Audit == "denied" {
			got = append(got, strings.Join([]string{l.Principal, l.Host, l.API, l.Operation, l.Resource, l.Name}, " "))
		}
	}
	if want := []string{
		"User:nobody 127.0.0.1 HTTP describe cluster kafka-cluster",
		"User:nobody 127.0.0.1 HTTP alter cluster kafka-cluster",
		"User:nobody 127.0.0.1 HTTP describe group secret-team",
		"User:nobody 127.0.0.1 DescribeConfigs describe-configs topic secret",
	}; !slices.Equal(got, want) {
		t.Errorf("the denials are\n%s", strings.Join(got, "\n"))
	}
}
