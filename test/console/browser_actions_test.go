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
		explainsAMissingRight, offersNothingWhenReadOnly,
	} {
		t.Run(nameOf(part), func(t *testing.T) {
			s.t, p.t = t, t
			p.logIn(s, "root")
			part(s, p)
		})
	}
}

// enterInto replaces what a field of the open form holds, as pasting does, and then presses keys there.
func (p *page) enterInto(name, text string, keys ...string) {
	p.t.Helper()
	p.until(fmt.Sprintf(`((e) => e && (e.focus(), e.select(), document.execCommand("insertText", false, %s)))(
		document.querySelector("dialog [name=%s]"))`, quote(text), name))
	p.press(keys...)
}

// shootFitting also fails if a phone would have to scroll sideways.
func (p *page) shootFitting(name string) {
	p.t.Helper()
	run(p, chromedp.EmulateViewport(narrowScreen, screenHeight))
	p.until(`[document.documentElement, ...document.querySelectorAll("dialog")].every((e) => e.scrollWidth <= e.clientWidth)`)
	run(p, chromedp.EmulateViewport(wideScreen, screenHeight))
	p.shoot(name)
}

func changesSettings(s *cluster, p *page) {
	_, err := s.admin.CreateTopic(s.ctx, 1, 1, map[string]*string{"segment.ms": new("7654321")}, "tuned")
	must(s.t, err)
	root := s.visit(1).as("root")
	p.open("topic?name=tuned&tab=settings")
	p.choose("#change-settings", enter)
	p.enterInto("settings", "retention.ms=soon")
	p.choose("#preview", enter)
	p.see(formProblem, "retention.ms")
	p.enterInto("settings", "retention.ms=8640000")
	p.choose("#preview", enter)
	p.see(previewShown, "8640000", "7654321", "The broker's", "deleted for good")
	p.shootFitting("change-settings")
	root.expect("/api/settings?topic=tuned", "", http.StatusOK, `"value":"7654321","own":true`)

	p.enterInto("settings", "retention.ms=86400000")
	p.until(`document.querySelector("dialog .primary").disabled && !document.querySelector("dialog table")`)
	p.choose("#preview", enter)
	p.see(previewShown, "86400000")
	p.choose(submit, enter)
	p.see("#outcomes", "Changed the settings of tuned")
	root.expect("/api/settings?topic=tuned", "", http.StatusOK, `"retention.ms","value":"86400000","own":true`)
	root.expect("/api/settings?topic=tuned", "", http.StatusOK, `"segment.ms","value":"604800000","own":false`)
}

func addsPartitionsAndDeletes(s *cluster, p *page) {
	s.create("unused", 2, 1)
	root := s.visit(1).as("root")
	p.open("topic?name=unused")
	p.shootFitting("topic-actions")
	p.choose("#add-partitions", enter)
	p.enterInto("partitions", "5", enter)
	p.see(previewShown, "From 2 to 5 partitions")
	root.expect("/api/topic?topic=unused", "", http.StatusOK, `"partitions":2`)
	p.choose(submit, enter)
	p.see("#outcomes", "now has 5 partitions")

	p.choose("#delete-topic", enter)
	p.enterInto("name", "unus", enter)
	p.see(formProblem, "Nothing was deleted")
	p.shootFitting("delete-topic")
	root.expect("/api/topic?topic=unused", "", http.StatusOK, `"partitions":5`)
	p.afterNextPost("/topic-deletion", loseReply)
	p.enterInto("name", "unused", enter)
	p.see(formProblem, "may have been deleted")
	p.press(enter)
	p.see(formProblem, "does not exist. The earlier try may have taken effect")

	s.create("unused", 1, 1)
	p.open("topic?name=unused")
	p.choose("#delete-topic", enter)
	p.enterInto("name", "unused", enter)
	p.see("#outcomes", "Deleted topic unused")
	p.see("h1", "Topics")
	root.expect("/api/topic?topic=unused", "", http.StatusNotFound, "")
}

func resetsWhatWasPreviewed(s *cluster, p *page) {
	s.create("orders", 2, 1)
	s.fill("orders", 2, 20)
	s.commit("billing", "orders", 3, 10)
	member := s.join("billing", "orders")
	p.open("group?name=billing")
	p.choose("#reset", enter)
	p.choose("#preview", enter)
	p.see(formProblem, "has members", "stop them first")
	member.Close()
	s.visit(1).as("root").await("/api/group?group=billing", `"state":"Empty"`)

	p.choose("#to", "A t")
	p.enterInto("time", "2025-03-03T12:00:10Z", enter)
	p.see(previewShown, "Skips 2", "Reads 5 again")
	p.shootFitting("reset")
	p.choose("#to", "The e")
	p.choose("#preview", enter)
	p.see(previewShown, "Skips 7", "Stays")
	s.expectOffsets("billing", "orders", 3, 10)
	s.fill("orders", 2, 4) // which the group must not skip
	p.afterNextPost("/reset", loseReply)
	p.choose(submit, enter)
	p.see(formProblem, "may have been reset")
	p.choose(submit, enter)
	p.see("#outcomes", "Reset the offsets of billing")
	s.expectOffsets("billing", "orders", 10, 10)
}

func managesUsers(s *cluster, p *page) {
	expectLogin := func(password string, status int) {
		s.t.Helper()
		s.visit(1).with(func(r *http.Request) { r.SetBasicAuth("<b>ada", password) }).expect("/api/session", "", status, "")
	}
	p.open("security?q=ada")
	p.choose("#add-user", enter)
	p.enterInto("name", "<b>ada")
	p.enterInto("password", "hunter2")
	p.enterInto("again", "hunter3", enter)
	p.see(formProblem, "differ")
	p.shootFitting("add-user")
	p.enterInto("again", "hunter2", enter)
	p.see("#outcomes", "Added user <b>ada")
	expectLogin("hunter2", http.StatusOK)
	p.until(`![location.href, document.body.innerText, ...performance.getEntries().map((e) => e.name)].join().includes("hunter")`)

	p.choose("#tab-Users", enter)
	p.see("tbody", "<b>ada", "You")
	p.shootFitting("users")
	p.choose(`[aria-label="Set password: <b>ada"]`, enter)
	p.enterInto("password", "swordfish")
	p.enterInto("again", "swordfish", enter)
	p.see("#outcomes", "Set the password")
	expectLogin("hunter2", http.StatusUnauthorized)
	expectLogin("swordfish", http.StatusOK)
	p.choose(`[aria-label="Delete: <b>ada"]`, enter)
	p.choose(submit, enter)
	p.see("#outcomes", "Deleted user")
	expectLogin("swordfish", http.StatusUnauthorized)
}

func managesACLs(s *cluster, p *page) {
	s.create("web.visits", 1, 1)
	nobody := s.visit(1).as("nobody")
	p.open("security?tab=acls")
	p.choose("#add-acls", enter)
	p.enterInto("principal", "User:nobody")
	p.enterInto("name", "web.", "\tA")
	for _, operation := range []string{"read", "describe-configs"} {
		p.choose(fmt.Sprintf("[value=%s]", operation), " ")
	}
	p.choose("#preview", enter)
	p.see(previewShown, "web. (prefix)", "describe-configs")
	p.shootFitting("add-acls")
	nobody.expect("/api/records?topic=web.visits&from=oldest", "", http.StatusForbidden, "")
	p.choose(submit, enter)
	p.see("#outcomes", "Added the ACLs")
	nobody.expect("/api/records?topic=web.visits&from=oldest", "", http.StatusOK, "")

	p.open("security?tab=acls")
	p.shootFitting("acls")
	p.choose(`[aria-label="Remove: User:nobody read web."]`, enter)
	p.choose(submit, enter)
	p.see("#outcomes", "Removed the ACL")
	nobody.expect("/api/records?topic=web.visits&from=oldest", "", http.StatusForbidden, "")
	nobody.expect("/api/settings?topic=web.visits", "", http.StatusOK, "")
}

func managesQuotas(s *cluster, p *page) {
	root := s.visit(1).as("root")
	p.open("security?tab=quotas")
	p.choose("#set-quota", enter)
	p.enterInto("user", "etl")
	p.enterInto("producer_byte_rate", "10MiB")
	p.enterInto("consumer_byte_rate", "1kB", enter)
	p.see(previewShown, `user "etl"`, "Produce: 10 MiB/s")
	p.shootFitting("set-quota")
	root.expect("/api/quotas", "", http.StatusOK, `"total":0`)
	p.choose(submit, enter)
	p.see("#outcomes", "Changed the quota")
	root.expect("/api/quotas", "", http.StatusOK, `{"consumer_byte_rate":1000,"producer_byte_rate":10485760}`)

	p.open("security?tab=quotas")
	p.see("tbody", "1,000 B/s")
	p.shootFitting("quotas")
	p.choose("td button", enter)
	p.enterInto("producer_byte_rate", "", enter)
	p.see(previewShown, "Produce: removed")
	p.choose(submit, enter)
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
		p.choose("#sign-out", enter)
		p.see("h1", "You have signed out")
		p.until(`!/mine|reader/.test(document.body.innerText)`)
		if after := eval[string](p, sentName); before != "reader" || after == "reader" {
			s.t.Errorf("the browser sent the password of %q before signing out, and of %q after", before, after)
		}
	}
	p.shootFitting("signed-out")

	loggingIn.Store(true)
	p.choose("#sign-in", enter)
	eventually(s.t, func() error { // the page is loading, so an evaluation may fail
		_, err := chromedp.Run(p.ctx, chromedp.Evaluate[string](`document.querySelector("#sign-out").id`))
		return err
	})
	p.choose("#sign-out", enter)
	p.see("#outcomes", "still signed in")
	p.see("h1", "Cluster")
}

func explainsAMissingRight(s *cluster, p *page) {
	s.create("inbox", 1, 1)
	s.fill("inbox", 1, 1)
	s.allow("reader", kadm.NewACLs().Topics("inbox").Operations(kadm.OpWrite))
	p.logIn(s, "reader")
	for route, right := range map[string]string{
		"inbox&tab=records": "read this topic", "inbox&tab=settings": "describe-configs on this topic", "others": "describe this topic",
	} {
		p.open("topic?name=" + route)
		p.see("[role=alert]", "You may not see this", right)
		p.until(`!document.querySelector(".bad")`)
	}
	p.open("topic?name=inbox&tab=records")
	p.shootFitting("missing-right")
}

func offersNothingWhenReadOnly(secured *cluster, p *page) {
	s := start(secured.t, 1, []string{"http.console.mode=read-only"})
	s.create("kept", 1, 1)
	p.base = s.visit(1).base
	p.open("topic?name=kept")
	p.see("#session", "Read-only", "anonymous")
	p.until(`[...document.querySelectorAll(".heading button, #sign-out")].every((button) => !button.checkVisibility())`)
	p.shootFitting("read-only")
	p.choose("#nav-security", enter)
	p.choose("#tab-ACLs", enter)
	p.see("main", "ACLs are off")
	p.until(`!document.querySelector(".bad")`)
}
