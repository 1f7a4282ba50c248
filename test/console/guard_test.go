package console

import (
	"net/http"
	"strings"
	"testing"
)

func TestOtherSitesAreRefused(t *testing.T) {
	s := start(t, 1, []string{"http.allowed.hosts=console.test,*.ops.test", "http.pprof.enable=true"})
	s.create("orders", 1, 1)
	s.commit("billing", "orders", 0)
	v := s.visit(1)
	named := func(host string) visitor { return v.with(func(r *http.Request) { r.Host = host }) }
	sending := func(name, value string) visitor { return v.with(func(r *http.Request) { r.Header.Set(name, value) }) }

	for _, welcome := range []visitor{
		named("localhost:1"), named("[::1]:1"), named("Console.Test."), named("a.b.ops.test:443"),
		sending("Origin", v.base),
	} {
		welcome.expect("/api/topics", "", http.StatusOK, "orders")
		welcome.expect("/metrics", "", http.StatusOK, "billing")
	}
	for path, part := range map[string]string{
		"": "goroutine", "goroutine?debug=1": "broker.(*Broker)", "heap?gc=1": "\x1f\x8b",
		"profile?seconds=0": "\x1f\x8b", "trace?seconds=0": "trace",
	} {
		v.expect("/debug/pprof/"+path, "", http.StatusOK, part)
	}
	refuse := func(stranger visitor, status int, cause string) {
		t.Helper()
		stranger.expect("/api/topics", "", status, cause)
		stranger.expect("/api/topics", `{"name":"planted"}`, status, cause)
		stranger.expect("/api/records", `{"topic":"orders"}`, status, cause)
		stranger.expect("/debug/pprof/heap", "", status, cause)
		stranger.expect("/readyz", "", http.StatusOK, "ok")
		if _, text := stranger.call("/metrics", ""); strings.Contains(text, "billing") || !strings.Contains(text, "millrace_group_lag_complete 0") {
			t.Errorf("/metrics has:\n%s", text)
		}
	}
	for _, host := range []string{"rebound.test:9644", "localhost.rebound.test", "127.0.0.1.rebound.test", "xops.test", "a.console.test"} {
		refuse(named(host), http.StatusMisdirectedRequest, "http.allowed.hosts")
	}
	for _, h := range [][2]string{
		{"Sec-Fetch-Site", "cross-site"},
		{"Sec-Fetch-Site", "same-site"},
		{"Origin", "http://other.test"},
		{"Origin", "null"},
	} {
		refuse(sending(h[0], h[1]), http.StatusForbidden, "another site")
	}
	// Over plain HTTP, a browser says nothing of the page whose image or link has made a request.
	sending("User-Agent", "Mozilla/5.0").expect("/debug/pprof/trace?seconds=0", "", http.StatusForbidden, "curl")
	v.with(func(r *http.Request) {
		r.Header.Set("User-Agent", "Mozilla/5.0")
		r.Header.Set("Sec-Fetch-Site", "none")
	}).expect("/debug/pprof/", "", http.StatusOK, "heap")
	sending("Millrace-Console", "").expect("/api/topics", `{"name":"planted"}`, http.StatusForbidden, "Millrace-Console")
	v.expect("/api/topics?q=planted", "", http.StatusOK, `"total":0`)
	v.expect("/api/topics?q=orders", "", http.StatusOK, `"records":0`)
}
