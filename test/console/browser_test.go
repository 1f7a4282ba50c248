//go:build browser

package console

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	enter  = "\r"
	escape = "\x1b"
	markup = `<img src=x onerror="window.ran=1"><script>window.ran=1</script>`
)

// TestInChromium works the console by keyboard alone. Its parts share a cluster and a browser, and run in order.
func TestInChromium(t *testing.T) {
	t.Parallel()
	s := start(t, 3, []string{oneStatePartition})
	s.create("orders", 3, 3)
	s.create("clicks", 6, 2)
	s.create("oddities", 1, 3)
	s.create("wide", 60, 3)
	s.fill("orders", 3, 300)
	s.commit("billing", "orders", 100, 60, 25)
	s.commit(markup, "orders", 100)
	p := browse(t, s.visit(2).base)
	for _, part := range []func(*cluster, *page){
		showsTheCluster, listsTopics, browsesRecords, findsAKeyInTheIndex, showsASchedule, showsAnyBytesAsText, createsAndSends,
		worksWithSchemas, showsGroups, showsAShareGroup, sortsBothWays, spellsOutFigures, fitsLongNamesAndPhones,
		keepsItsTheme, resistsOtherSites, showsAFailure,
	} {
		t.Run(nameOf(part), func(t *testing.T) {
			s.t, p.t = t, t
			part(s, p)
		})
	}
}

func nameOf[Cluster any](part func(Cluster, *page)) string {
	name := runtime.FuncForPC(reflect.ValueOf(part).Pointer()).Name()
	return name[strings.LastIndexByte(name, '.')+1:]
}

func showsTheCluster(s *cluster, p *page) {
	ctx, stop := context.WithCancel(s.ctx)
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	consumer := s.connect(kgo.ConsumeTopics("clicks"))
	traffic.Go(func() {
		for i := int32(0); ctx.Err() == nil; i++ {
			s.client.ProduceSync(s.ctx, record("clicks", i%6, "visitor", strings.Repeat("click ", 200)))
			consumer.PollFetches(ctx)
		}
	})
	p.open("")
	p.see("main", "Healthy", "3 of 3", s.nodes[0].Addr(), s.nodes[2].Addr(), "free of")
	p.see("#session", "anonymous on node 2")
	p.until(`[...document.querySelectorAll(".legend b")].filter((b) => /[1-9]/.test(b.textContent)).length === 5`)
	p.until(`document.querySelectorAll(".plot canvas").length === 3`)
	p.until(`performance.getEntriesByType("resource").filter((r) => r.name.endsWith("/traffic")).length > 5`)
	p.until(`performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin))`)
	p.shoot("cluster")
	p.seeTraffic(s)
	got := eval[string](p, `import("./assets/plots.js").then(({ sampleOf }) => {
		const node = (millis, n, latency) => ({ millis, requests: n, produced: 10 * n, fetched: 0, latency });
		const before = { nodes: { 1: node(1000, 5, [5, 0, 0]), 2: node(9000, 70, [70, 0, 0]) } };
		const after = { nodes: { 1: node(3000, 105, [5, 100, 0]), 2: node(50, 1, [1, 0, 0]), 3: node(10, 9, [9, 0, 0]) }, bounds: [1, 2] };
		const { requests, produced, median, tail } = sampleOf(before, after);
		return [requests, produced, median, tail].join(" ");
	})`)
	if got != "50 500 1.5 1.99" {
		s.t.Errorf("with one node steady, one restarted and one new, the rates and quantiles are %s", got)
	}
}

func listsTopics(_ *cluster, p *page) {
	p.tabTo(`header a[href="#/topics"]`)
	p.press(enter)
	p.see(`tr[data-key="orders"]`, "In sync", "300", "KiB", "%")
	p.shoot("topics")
	p.tabTo("#sort-Partitions")
	p.press(enter)
	p.see("tbody tr", "wide")
	p.until(`document.activeElement.id === "sort-Partitions"`)
	p.search("wid")
	p.until(`document.querySelectorAll("tbody tr").length === 1 && location.hash.includes("q=wid")`)
	p.tabTo("tbody a")
	eval[bool](p, `(performance.clearResourceTimings(), true)`)
	p.until(`performance.getEntriesByType("resource").length > 0`) // a refresh, which must keep the focus
	p.press(enter)
	p.see(".foot", "1–50 of 60")
	p.tabTo("#page-Next")
	p.press(enter)
	p.see(".foot", "51–60 of 60")
	p.open("topic?name=orders")
	p.see("tbody tr", "Node", "100", "%")
	p.see(".tiles", "Records\n300", "KiB", "Bytes in")
	p.shoot("partitions")
	p.open("topic?name=missing")
	p.see("[role=alert]", `topic "missing" does not exist`)
}

func browsesRecords(s *cluster, p *page) {
	p.open("topic?name=orders&tab=records")
	p.see("tbody tr", "key-299.", "2025-03-03 12:04:59.000")
	p.shoot("records")
	p.tabTo("#from")
	p.press("Of", "\t", "42", enter)
	p.see("tbody tr", "key-126.")
	p.tabTo("#newer")
	p.press(enter)
	p.see("tbody tr", "key-176.")
	p.open(fmt.Sprint("topic?name=orders&tab=records&from=time&time=", epoch.Add(200*time.Second).UnixMilli()))
	p.see("tbody tr", "key-200.")
	p.search("77." + enter)
	p.see("tbody tr", "key-277.")
	p.see("[role=status]", "1 shown, of 100 searched")
	p.tabTo("#tail")
	p.press(enter)
	p.see("tbody", "key-77.")
	s.write(record("orders", 1, "other", "unwanted"), record("orders", 1, "key-1077.", "just in"))
	p.see("tbody tr", "just in")
	p.until(`!document.body.innerText.includes("unwanted")`)
	p.press(enter)
	p.see("[role=status]", "Paused")
}

func findsAKeyInTheIndex(s *cluster, p *page) {
	s.createIndexed("parcels", 3, 3)
	s.fill("parcels", 3, 900)
	s.write(record("parcels", 0, "key-77.", "sent again"), record("parcels", 1, "key-77.b", "another"))
	p.open("topic?name=parcels&tab=records")
	p.see("form", "The whole key")
	p.search("key-77." + enter)
	p.see("[role=status]", "2 shown, of 902 searched with the key index")
	p.see("tbody", "sent again", `"order":77`)
	p.tabTo("#match")
	p.press("P")
	p.tabTo("#show")
	p.press(enter)
	p.see("tbody", "another")
	p.open("topic?name=parcels&tab=records&key=key-7")
	p.see("main", "No record has that key here.")
	_, err := s.admin.DeleteTopic(s.ctx, "parcels")
	must(p.t, err)
}

func showsASchedule(s *cluster, p *page) {
	_, err := s.admin.CreateTopic(s.ctx, 2, 3, map[string]*string{"delivery.target.topic": new("reminders")}, "later")
	must(p.t, err)
	for range 17 {
		r := record("later", 1, "", "call back")
		r.Headers = []kgo.RecordHeader{{Key: "deliver-after-ms", Value: []byte("3600000")}}
		s.write(r)
	}
	p.open("topic?name=later")
	p.see("#scheduled", "Scheduled for reminders", "Delivering", "Blocked", "the target reminders does not exist")
	p.until(`document.querySelector('#scheduled [data-key="1"]').cells[2].textContent === "17"`)
	p.shoot("schedule")
	_, err = s.admin.DeleteTopic(s.ctx, "later")
	must(p.t, err)
}

func showsAnyBytesAsText(s *cluster, p *page) {
	document := record("oddities", 0, "json", `{"id":12345678901234567890,"note":"a \"quoted\" <b>word</b>","tags":[],"size":{"w":1.50,"h":null}}`)
	document.Headers = []kgo.RecordHeader{{Key: "trace-id", Value: []byte("4bf92f35")}, {Key: markup, Value: []byte{0, 1}}}
	s.write(document, record("oddities", 0, markup, markup), record("oddities", 0, "binary", "\x00\x01\xfe\xffMillrace"),
		record("oddities", 0, "turned", "abc\u202egpj.exe \x1b[31m"), record("oddities", 0, "long", "x"+strings.Repeat("é", 5000)),
		record("oddities", 0, "", ""), &kgo.Record{Topic: "oddities"})
	p.open("topic?name=oddities&tab=records&from=oldest")
	p.see("tbody", markup, "00 01 fe ff 4d", `abc\u202egpj.exe \u001b[31m`, "xééé", "empty", "null")
	p.shoot("oddities")
	open := func(offset int) {
		p.tabTo(fmt.Sprintf(`tr[data-key="0 %d"] button`, offset))
		p.press(enter)
	}
	open(0)
	p.see("dialog", "{\n  \"id\": 12345678901234567890,\n", `"a \"quoted\" <b>word</b>"`, `"tags": [],`, "    \"w\": 1.50,\n", "4bf92f35", markup)
	p.shoot("record")
	p.press(escape)
	p.until(`!document.querySelector("dialog") && document.activeElement.matches("tbody button")`)
	open(1)
	p.see("dialog [aria-label=Value] pre", markup)
	p.until(`!window.ran && !document.querySelector("main img, dialog img, body script")`)
	p.press(escape)
	open(2)
	p.see("dialog [aria-label=Value] pre", "00000000  00 01 fe ff 4d 69", "····Millrace")
	p.press(escape)
	if !eval[bool](p, `(() => { try { document.body.innerHTML = "<b>"; return false } catch { return true } })()`) {
		s.t.Error("the policy lets a string become markup")
	}
	p.expectComplaint("TrustedHTML")
}

func createsAndSends(s *cluster, p *page) {
	p.open("topics")
	p.tabTo("#create")
	p.press(enter)
	for _, ambiguous := range []string{"1,5", "1.000"} {
		p.tabTo("[name=partitions]")
		p.press(ambiguous)
		p.until(`!document.querySelector("[name=partitions]").validity.valid`)
		p.press(strings.Repeat("\b", len(ambiguous)))
	}
	p.tabTo("[name=name]")
	p.press("fresh\t2\t3\tretention.ms=soon")
	p.tabTo("dialog .primary")
	p.press(enter)
	p.see("dialog [role=alert]", "retention.ms")
	p.shoot("create")
	p.tabTo("[name=settings]")
	p.press("\b\b\b\b60000")
	p.tabTo("dialog .primary")
	p.press(enter)
	p.see("h1", "fresh")
	p.tabTo("#tab-Settings")
	p.press(enter)
	p.see("tbody tr", "retention.ms", "60000", "This topic")
	p.tabTo("#send")
	p.press(enter)
	p.tabTo("[name=key]")
	p.press("greeting\thello\t\t1\tlang=en")
	p.shoot("send")
	p.tabTo("dialog .primary")
	p.press(enter)
	p.see("#outcomes", "Sent to partition 1, offset 0")
	p.activate("#outcomes a")
	p.see("tbody tr", "greeting", "hello")
	got := s.connect(kgo.ConsumeTopics("fresh")).PollFetches(s.ctx).Records()[0]
	if text := fmt.Sprintf("%d %s %s %s", got.Partition, got.Key, got.Value, got.Headers); text != "1 greeting hello [{lang en}]" {
		s.t.Errorf("a consumer got %s", text)
	}
}

func showsGroups(s *cluster, p *page) {
	member := s.connect(kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("analytics"), kgo.ClientID("dashboard"), kgo.DisableAutoCommit())
	must(s.t, member.CommitRecords(s.ctx, member.PollRecords(s.ctx, 10).Records()...))
	lags, err := s.admin.Lag(s.ctx, "billing")
	must(s.t, err)
	p.open("groups")
	p.see(`tr[data-key="billing"]`, "Empty", "orders", fmt.Sprint("\t", lags["billing"].Lag.Total()))
	p.see("tbody", markup)
	p.shoot("groups")
	p.tabTo(`tr[data-key="analytics"] a`)
	p.press(enter)
	p.see("table[aria-label=Members]", "dashboard", "127.0.0.1")
	p.see("table[aria-label=Offsets]", "orders", "dashboard-")
	p.see("main", "no commit yet: 2")
	p.shoot("group")
	p.open("group?name=billing&sort=lag")
	p.tabTo("tbody a[title]")
	p.press(enter)
	p.see("tbody tr", "key-77.") // the next that the group would read
}

func showsAShareGroup(s *cluster, p *page) {
	s.blockWorkers()
	p.open("groups")
	p.see(`tr[data-key="workers"]`, "Blocked", "share", "jobs")
	p.shoot("share-groups")
	p.tabTo(`tr[data-key="workers"] a`)
	p.press(enter)
	p.see("[role=alert]", "The group is blocked", "dlq.jobs does not exist")
	p.until(`document.querySelector('tr[data-key="jobs 0"]').innerText.split(/\s+/).join(" ").trim() === "jobs 0 1 1 3 2 1 0 9 Blocked"`)
	p.see("main", "share.retry.backoff.ms", "600000")
	p.shoot("share-group")
	_, err := s.admin.CreateTopic(s.ctx, 1, 3, map[string]*string{"errors.deadletterqueue.group.enable": new("true")}, "dlq.jobs")
	must(s.t, err)
	p.until(`!document.body.innerText.includes("Blocked")`)
	p.tabTo(`tr[data-key="errors.deadletterqueue.topic.name"] a`)
	p.press(enter)
	p.see("h1", "dlq.jobs")
}

func keepsItsTheme(s *cluster, p *page) {
	background := func(keys string) string {
		p.tabTo("#theme")
		p.press(keys)
		p.open("topics")
		return eval[string](p, "getComputedStyle(document.body).backgroundColor")
	}
	if dark, light := background("D"), background("L"); dark != "rgb(14, 20, 24)" || light != "rgb(244, 246, 248)" {
		s.t.Errorf("the backgrounds are %s and %s", dark, light)
	}
	run(p, chromedp.EmulateViewport(narrowScreen, screenHeight))
	p.open("")
	p.until(`document.querySelector("canvas") && document.documentElement.scrollWidth <= innerWidth`)
	run(p, chromedp.EmulateViewport(wideScreen, screenHeight))
}

func resistsOtherSites(s *cluster, p *page) {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "<!doctype html><body>") }))
	defer other.Close()
	run(p, chromedp.Navigate(other.URL))
	eval[int](p, fmt.Sprintf(`Promise.allSettled([{ mode: "no-cors" }, { headers: { "Millrace-Console": "1" } }].map(
		(how) => fetch(%q, { ...how, method: "POST", body: '{"name":"planted"}' }))).then((all) => all.length)`, p.base+"/api/topics"))
	p.expectComplaint("CORS")
	run(p, chromedp.Navigate(strings.Replace(p.base, "127.0.0.1", "rebound.test", 1)+"/#/topics"))
	p.see("[role=alert]", `"rebound.test"`, "http.allowed.hosts")
	s.visit(2).expect("/api/topics?q=planted", "", http.StatusOK, `"total":0`)
}

func showsAFailure(s *cluster, p *page) {
	s.create("unreplicated", 3, 1) // one partition on each node; those of the other topics outlive any one
	p.open("")
	must(s.t, s.nodes[2].Close())
	p.see("main", "2 of 3", "Down", "Partly unavailable", "No leader", "waiting for node 3")
	p.shoot("failure")
	p.seeInternalTopicsLast()
	p.see("#errors", "left out: the replies of node 3")
	s.visit(2).await("/api/topics?q=unreplicated", `"traffic":null`)
	p.open("topic?name=orders")
	p.see("tbody tr", "3: down")
	must(s.t, s.nodes[1].Close())
	p.see("[role=alert]", "does not answer")
}
