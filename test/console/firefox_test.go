//go:build browser

package console

import (
	"fmt"
	"testing"

	"millrace/test/rig"
)

// TestInFirefox takes the main paths over TLS. Its parts share a broker and a browser, and run in order.
func TestInFirefox(t *testing.T) {
	t.Parallel()
	s, _ := startWithTLS(t, 1, rig.SecurityOptions{Protocol: "SASL_SSL"})
	s.create("orders", 2, 1)
	s.fill("orders", 2, 120)
	s.commit("billing", "orders", 60, 18)
	p := browseInFirefox(t, "https://"+s.nodes[0].HTTPAddr())
	for _, part := range []func(*cluster, *page){
		signsInAndSeesTheCluster, findsAndBrowsesATopic, createsSendsAndTails, followsAGroup,
		resetsAGroup, forgetsThePassword,
	} {
		t.Run(nameOf(part), func(t *testing.T) {
			s.t, p.t = t, t
			part(s, p)
		})
	}
}

// choose focuses what a selector finds, and presses keys there. It is quicker than tabTo, which makes two calls for each Tab.
func (p *page) choose(selector string, keys ...string) {
	p.t.Helper()
	p.until(fmt.Sprintf(`((e) => (e?.focus(), e && e === document.activeElement))(document.querySelector(%s))`, quote(selector)))
	p.press(keys...)
}

func signsInAndSeesTheCluster(s *cluster, p *page) {
	p.firefox.user, p.firefox.password = rig.Admin, rig.Password(rig.Admin)
	p.open("")
	p.see("#session", rig.Admin)
	p.see("main", "Healthy", "1 of 1", s.nodes[0].Addr(), "Replies with errors")
	p.until(`document.querySelectorAll(".plot canvas").length === 3`)
	if p.firefox.prompts != 1 {
		s.t.Errorf("Firefox asked for the password %d times", p.firefox.prompts)
	}
}

func findsAndBrowsesATopic(_ *cluster, p *page) {
	p.activate(`header a[href="#/topics"]`)
	p.see(`tr[data-key="orders"]`, "In sync", "120", "KiB")
	p.choose("#search", "ord")
	p.seeRows("Topics", "orders")
	p.activate("tbody a")
	p.seeRows("Partitions", "0", "1")
	p.choose("#tab-Records", enter)
	p.see("tbody tr", "key-119.", "2025-03-03 12:01:59.000 UTC")
	p.choose("#older", enter)
	p.see("tbody tr", "key-69.")
	p.choose("tbody button", enter)
	p.see("dialog", `"order": 69`)
	p.press(escape)
	p.until(`!document.querySelector("dialog")`)
}

func createsSendsAndTails(s *cluster, p *page) {
	p.open("topics")
	p.choose("#create", enter)
	p.choose("dialog [name=name]", "fresh", enter)
	p.see("h1", "fresh")
	p.choose("#tab-Records", enter)
	p.choose("#tail", enter)
	p.see("main [role=status]", "Live")
	p.choose("#send", enter)
	p.choose("dialog [name=value]", "hello")
	p.choose(submit, enter)
	p.see("#outcomes", "Sent to partition 0, offset 0")
	p.see("tbody tr", "hello")
	s.write(record("fresh", 0, "", "just in"))
	p.see("tbody tr", "just in")
}

func followsAGroup(_ *cluster, p *page) {
	p.choose(`header a[href="#/groups"]`, enter)
	p.see(`tr[data-key="billing"]`, "Empty", "orders", "42")
	p.choose(`tr[data-key="billing"] a`, enter)
	p.choose(`tr[data-key="orders 1"] a[title]`, enter)
	p.see("tbody tr", "key-37.") // the next that the group would read
}

func resetsAGroup(s *cluster, p *page) {
	p.open("group?name=billing")
	p.choose("#reset", enter)
	p.choose("#preview", enter)
	p.see(previewShown, "Reads 18 again")
	p.choose(submit, enter)
	p.see("#outcomes", "Reset the offsets")
	s.expectOffsets("billing", "orders", 0, 0)
}

// forgetsThePassword depends on how the browser keeps Basic credentials, which no standard lays down.
func forgetsThePassword(s *cluster, p *page) {
	p.choose("#sign-out", enter)
	p.see("h1", "You have signed out")
	before := p.firefox.prompts
	p.open("topics")
	p.see("#session", rig.Admin)
	if before != 1 || p.firefox.prompts != 2 {
		s.t.Errorf("Firefox had asked for the password %d times on signing out, and %d on the next visit", before, p.firefox.prompts)
	}
}
