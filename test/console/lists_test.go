//go:build browser

package console

import (
	"fmt"
	"slices"
	"strings"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

// seeRows waits until a table has the rows with these keys, in this order.
func (p *page) seeRows(table string, keys ...string) {
	p.t.Helper()
	p.until(fmt.Sprintf(`[...document.querySelectorAll('[aria-label=%q] tbody tr')].map((r) => r.dataset.key).join() === %s`,
		table, quote(strings.Join(keys, ","))))
}

func sortsBothWays(s *cluster, p *page) {
	s.create("sorted-a", 1, 1)
	s.create("sorted-b", 3, 1)
	s.create("sorted-c", 2, 1)
	p.open("topics")
	// In one task, so that no reply can come between the typing and the click.
	eval[bool](p, `(search.value = "sorted-", search.dispatchEvent(new Event("input")), document.querySelector("#sort-Partitions").click(), true)`)
	p.seeRows("Topics", "sorted-b", "sorted-c", "sorted-a")
	p.see("th[aria-sort=descending]", "Partitions")
	p.activate("#sort-Partitions")
	p.seeRows("Topics", "sorted-a", "sorted-c", "sorted-b")
	p.see("th[aria-sort=ascending]", "Partitions")
	p.activate("#sort-Topic")
	p.seeRows("Topics", "sorted-a", "sorted-b", "sorted-c")
	p.activate("#sort-Topic")
	p.seeRows("Topics", "sorted-c", "sorted-b", "sorted-a")

	s.commit("sorted-far", "orders", 1)
	s.commit("sorted-near", "orders", 99)
	p.open("groups?q=sorted-&sort=lag")
	p.seeRows("Groups", "sorted-far", "sorted-near")
	p.activate("#sort-Lag")
	p.seeRows("Groups", "sorted-near", "sorted-far")
	p.open("group?name=billing&sort=lag")
	p.activate("#sort-Lag")
	p.seeRows("Offsets", "orders 0", "orders 1", "orders 2")
}

func spellsOutFigures(s *cluster, p *page) {
	settings := map[string]*string{"retention.ms": new("604800000"), "segment.bytes": new("1073741824"), "segment.ms": new("5400000")}
	_, err := s.admin.CreateTopic(s.ctx, 1, 1, settings, "figures")
	must(s.t, err)
	p.open("topic?name=figures&tab=settings")
	p.see("tbody", "604800000 (7 d)", "1073741824 (1 GiB)", "5400000 (1.5 h)", "9223372036854775807 (no limit)", "-1 (no limit)")
	p.shoot("settings")
	p.open("topics?q=orders")
	p.until(`/^[1-9][\d,]+ bytes$/.test(document.querySelector('td[data-title^="Size"] span').title)`)

	inZone := func(zone string) {
		_, err := chromedp.Call(p.ctx, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: zone})
		must(s.t, err)
	}
	defer inZone("")
	for zone, want := range map[string]string{"Asia/Kolkata": "17:30:00.000 UTC+05:30", "America/St_Johns": "08:30:00.000 UTC-03:30"} {
		inZone(zone)
		p.open("topic?name=orders&tab=records&from=oldest")
		p.see("tbody tr", "2025-03-03 "+want)
	}
}

func fitsLongNamesAndPhones(s *cluster, p *page) {
	long := strings.Repeat("payments.settlement.", 12) + "v2"
	s.create(long, 1, 3)
	s.commit("long", long, 0)
	defer run(p, chromedp.EmulateViewport(wideScreen, screenHeight))
	for _, route := range []string{"", "topics", "topic?name=" + long, "groups", "group?name=long"} {
		p.open(route)
		for _, width := range []int64{wideScreen, narrowScreen} {
			run(p, chromedp.EmulateViewport(width, screenHeight))
			p.until(`document.querySelector("td") && document.documentElement.scrollWidth <= innerWidth &&
				[...document.querySelectorAll("td, dd")].every((c) => c.scrollWidth <= c.clientWidth && c.getBoundingClientRect().right <= innerWidth)`)
		}
	}
	_, err := s.admin.DeleteTopic(s.ctx, long)
	must(s.t, err)
}

// seeInternalTopicsLast checks the partitions that need attention. By name, internal topics would come first.
func (p *page) seeInternalTopicsLast() {
	p.t.Helper()
	internal := eval[[]bool](p, `Promise.all([0, 1, 2, 3].map((page) => import("./assets/api.js").then(({ get }) => get("cluster", { page }))))
		.then((pages) => pages.flatMap((c, i) => (c.attention.page === i ? c.attention.rows : [])).map((r) => r.topic.startsWith("__")))`)
	if first := slices.Index(internal, true); first <= 0 || slices.Contains(internal[first:], false) {
		p.t.Errorf("the rows of internal topics are %v", internal)
	}
	p.see(`[aria-label="Partitions that need attention"] tbody tr`, "No leader")
}
