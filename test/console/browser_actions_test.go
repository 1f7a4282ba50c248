//go:build browser

package console

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kadm"
)

const (
	previewShown = "dialog .preview"
	formProblem  = "dialog [role=alert]"
)

// TestActionsInChromium has parts that share a node and a browser, and run in order.
func TestActionsInChromium(t *testing.T) {
	t.Parallel()
	s := startSecured(t, 1)
	p := browse(t, "")
	for _, part := range []func(*cluster, *page){
		changesSettings, addsPartitionsAndDeletes, resetsWhatWasPreviewed, managesUsers, managesACLs, managesQuotas, landsAndSignsOut,
	} {
		t.Run(nameOf(part), func(t *testing.T) {
			s.t, p.t = t, t
			p.logIn(s, "root")
			part(s, p)
		})
	}
}

// enterInto replaces what a field of the open form holds.
func (p *page) enterInto(name, text string) {
	p.t.Helper()
	p.tabTo(fmt.Sprintf("dialog [name=%s]", name))
	eval[bool](p, `(document.activeElement.select?.(), true)`)
	p.press(text)
}

// shootBothWidths also fails if a phone would have to scroll sideways.
func (p *page) shootBothWidths(name string) {
	p.t.Helper()
	p.shoot(name)
	run(p, chromedp.EmulateViewport(narrowScreen, screenHeight))
	p.until(`[document.documentElement, ...document.querySelectorAll("dialog")].every((e) => e.scrollWidth <= e.clientWidth)`)
	run(p, chromedp.EmulateViewport(wideScreen, screenHeight))
}

func changesSettings(s *cluster, p *page) {
	_, err := s.admin.CreateTopic(s.ctx, 1, 1, map[string]*string{"segment.ms": new("7654321")}, "tuned")
	must(s.t, err)
	root := s.visit(1).as("root")
	p.open("topic?name=tuned&tab=settings")
	p.activate("#change-settings")
	p.enterInto("settings", "retention.ms=soon")
	p.activate("#preview")
	p.see(formProblem, "retention.ms")
	p.enterInto("settings", "retention.ms=8640000")
	p.activate("#preview")
	p.see(previewShown, "8640000", "7654321", "The broker's", "deleted for good")
	p.shootBothWidths("change-settings")
	root.expect("/api/settings?topic=tuned", "", http.StatusOK, `"value":"7654321","own":true`)

	p.enterInto("settings", "retention.ms=86400000")
	p.until(`document.querySelector("dialog .primary").disabled && !document.querySelector("dialog table")`)
	p.activate("#preview")
	p.see(previewShown, "86400000")
	p.activate(submit)
	p.see("#outcomes", "Changed the settings of tuned")
	root.expect("/api/settings?topic=tuned", "", http.StatusOK, `"retention.ms","value":"86400000","own":true`)
	root.expect("/api/settings?topic=tuned", "", http.StatusOK, `"segment.ms","value":"604800000","own":false`)
}

func addsPartitionsAndDeletes(s *cluster, p *page) {
	s.create("doomed", 2, 1)
	root := s.visit(1).as("root")
	p.open("topic?name=doomed")
	p.shootBothWidths("topic-actions")
	p.activate("#add-partitions")
	p.enterInto("partitions", "5"+enter)
	p.see(previewShown, "From 2 to 5 partitions")
	root.expect("/api/topic?topic=doomed", "", http.StatusOK, `"partitions":2`)
	p.activate(submit)
	p.see("#outcomes", "now has 5 partitions")

	p.activate("#delete-topic")
	p.enterInto("name", "doom"+enter)
	p.see(formProblem, "Nothing was deleted")
	p.shootBothWidths("delete-topic")
	root.expect("/api/topic?topic=doomed", "", http.StatusOK, `"partitions":5`)
	p.afterNextPost("/topic-deletion", loseReply)
	p.enterInto("name", "doomed"+enter)
	p.see(formProblem, "may have been deleted")
	p.press(enter)
	p.see(formProblem, "does not exist. The earlier try may have taken effect")

	s.create("doomed", 1, 1)
	p.open("topic?name=doomed")
	p.activate("#delete-topic")
	p.enterInto("name", "doomed"+enter)
	p.see("#outcomes", "Deleted topic doomed")
	p.see("h1", "Topics")
	root.expect("/api/topic?topic=doomed", "", http.StatusNotFound, "")
}

func resetsWhatWasPreviewed(s *cluster, p *page) {
	s.create("orders", 2, 1)
	s.fill("orders", 2, 20)
	s.commit("billing", "orders", 3, 10)
	member := s.join("billing", "orders")
	p.open("group?name=billing")
	p.activate("#reset")
	p.activate("#preview")
	p.see(formProblem, "has members", "stop them first")
	member.Close()
	s.visit(1).as("root").await("/api/group?group=billing", `"state":"Empty"`)

	p.enterInto("to", "A t")
	p.enterInto("time", "2025-03-03T12:00:10Z"+enter)
	p.see(previewShown, "Skips 2", "Reads 5 again")
	p.shootBothWidths("reset")
	p.enterInto("to", "The e")
	p.activate("#preview")
	p.see(previewShown, "Skips 7", "Stays")
	s.expectOffsets("billing", "orders", 3, 10)
	s.fill("orders", 2, 4) // which the group must not skip
	p.afterNextPost("/reset", loseReply)
	p.activate(submit)
	p.see(formProblem, "may have been reset")
	p.activate(submit)
	p.see("#outcomes", "Reset the offsets of billing")
	s.expectOffsets("billing", "orders", 10, 10)
}

func managesUsers(s *cluster, p *page) {
	expectLogin := func(password string, status int) {
		s.t.Helper()
		s.visit(1).with(func(r *http.Request) { r.SetBasicAuth("<b>ada", password) }).expect("/api/session", "", status, "")
	}
	p.open("security?q=ada")
	p.activate("#add-user")
	p.enterInto("name", "<b>ada\thunter2\thunter3"+enter)
	p.see(formProblem, "differ")
	p.shootBothWidths("add-user")
	p.enterInto("again", "hunter2"+enter)
	p.see("#outcomes", "Added user <b>ada")
	expectLogin("hunter2", http.StatusOK)
	p.until(`![location.href, document.body.innerText, ...performance.getEntries().map((e) => e.name)].join().includes("hunter")`)

	p.open("security")
	p.shootBothWidths("users")
	p.activate(`[aria-label="Set password: <b>ada"]`)
	p.enterInto("password", "swordfish\tswordfish"+enter)
	p.see("#outcomes", "Set the password")
	expectLogin("hunter2", http.StatusUnauthorized)
	expectLogin("swordfish", http.StatusOK)
	p.activate(`[aria-label="Delete: <b>ada"]`)
	p.activate(submit)
	p.see("#outcomes", "Deleted user")
	expectLogin("swordfish", http.StatusUnauthorized)
}

func managesACLs(s *cluster, p *page) {
	s.create("web.visits", 1, 1)
	nobody := s.visit(1).as("nobody")
	p.open("security?tab=acls")
	p.activate("#add-acls")
	p.enterInto("principal", "User:nobody")
	p.enterInto("name", "web.\tA")
	for _, operation := range []string{"read", "describe-configs"} {
		p.tabTo(fmt.Sprintf("[value=%s]", operation))
		p.press(" ")
	}
	p.activate("#preview")
	p.see(previewShown, "web. (prefix)", "describe-configs")
	p.shootBothWidths("add-acls")
	nobody.expect("/api/records?topic=web.visits&from=oldest", "", http.StatusForbidden, "")
	p.activate(submit)
	p.see("#outcomes", "Added the ACLs")
	nobody.expect("/api/records?topic=web.visits&from=oldest", "", http.StatusOK, "")

	p.open("security?tab=acls")
	p.shootBothWidths("acls")
	p.activate(`[aria-label="Remove: User:nobody read web."]`)
	p.activate(submit)
	p.see("#outcomes", "Removed the ACL")
	nobody.expect("/api/records?topic=web.visits&from=oldest", "", http.StatusForbidden, "")
	nobody.expect("/api/settings?topic=web.visits", "", http.StatusOK, "")
}

func managesQuotas(s *cluster, p *page) {
	root := s.visit(1).as("root")
	p.open("security?tab=quotas")
	p.activate("#set-quota")
	p.enterInto("user", "etl")
	p.enterInto("producer_byte_rate", "10MiB\t1kB"+enter)
	p.see(previewShown, `user "etl"`, "Produce: 10 MiB/s")
	p.shootBothWidths("set-quota")
	root.expect("/api/quotas", "", http.StatusOK, `"total":0`)
	p.activate(submit)
	p.see("#outcomes", "Changed the quota")
	root.expect("/api/quotas", "", http.StatusOK, `{"consumer_byte_rate":1000,"producer_byte_rate":10485760}`)

	p.open("security?tab=quotas")
	p.shootBothWidths("quotas")
	p.activate("td button")
	p.enterInto("producer_byte_rate", "\b"+enter)
	p.see(previewShown, "Produce: removed")
	p.activate(submit)
	p.see("#outcomes", "Changed the quota")
	root.expect("/api/quotas", "", http.StatusOK, `"rates":{"consumer_byte_rate":1000}`)
}

// proxyFor passes requests on to the node, except that /api/name tells whose password the browser has sent. While
// loggingIn is set, it logs every request in itself.
func proxyFor(s *cluster, loggingIn *atomic.Bool) (host string) {
	node := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.nodes[0].HTTPAddr()})
	node.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, _, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/api/name":
			w.Header().Set("Cache-Control", "no-store")
			w.Header().Set("Name", name)
		case !loggingIn.Load():
			node.ServeHTTP(w, r)
		case r.URL.Path != "/api/sign-out":
			r.SetBasicAuth("root", "root")
			node.ServeHTTP(w, r)
		}
	}))
	s.t.Cleanup(proxy.Close)
	return proxy.Listener.Addr().String()
}

func landsAndSignsOut(s *cluster, p *page) {
	s.create("mine", 1, 1)
	s.allow("reader", kadm.NewACLs().Topics("mine").Operations(kadm.OpRead))
	var loggingIn atomic.Bool
	host := proxyFor(s, &loggingIn)
	const sentName = `fetch(location.origin + "/api/name").then((reply) => reply.headers.get("Name"))`
	for _, base := range []string{"http://reader:reader@" + host, "http://" + host} { // the second relies on the browser's memory
		p.base = "http://reader:reader@" + host
		p.open("topics")
		p.base = base
		p.open("")
		p.see("tbody", "mine")
		p.see("#session", "reader")
		p.until(`!document.querySelector(".bad") && !/Cluster|Security/.test(document.querySelector("header nav").innerText)`)
		before := eval[string](p, sentName)
		p.activate("#sign-out")
		p.see("h1", "You have signed out")
		p.until(`!/mine|reader/.test(document.body.innerText)`)
		if after := eval[string](p, sentName); before != "reader" || after == "reader" {
			s.t.Errorf("the browser sent the password of %q before signing out, and of %q after", before, after)
		}
	}
	p.shootBothWidths("signed-out")

	loggingIn.Store(true)
	p.activate("#sign-in")
	eventually(s.t, func() error { // the page is loading, so an evaluation may fail
		_, err := chromedp.Run(p.ctx, chromedp.Evaluate[string](`document.querySelector("#sign-out").id`))
		return err
	})
	p.activate("#sign-out")
	p.see("#outcomes", "still signed in")
	p.see("h1", "Cluster")
}
