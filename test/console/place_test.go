//go:build browser

package console

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"
)

// TestRecordsInChromium checks that the record browser keeps its user's place. Its parts share a broker and a browser.
func TestRecordsInChromium(t *testing.T) {
	t.Parallel()
	s := start(t, 1, nil)
	s.create("orders", 2, 1)
	s.fill("orders", 2, 3000)
	p := browse(t, s.visit(1).base)
	for _, part := range []func(*cluster, *page){
		tailsWhatWasTyped, pagesFromAPausedTail, marksWhatATailPassedOver, keepsThePageInTheAddress, retriesAPage, reportsOnASearch,
		takesBackAShownOffset, showsLongFieldsWhole, showsALargeRecordInParts, fitsRecordsOnAPhone,
	} {
		t.Run(nameOf(part), func(t *testing.T) {
			s.t, p.t = t, t
			part(s, p)
		})
	}
}

const (
	recordsStatus = "main [role=status]"
	firstRow      = "tbody tr"
	lastRow       = "tbody tr:last-child"
)

// command sends Chromium a command of its protocol.
func command[Parameters, Result any](p *page, c cdp.Command[Parameters, Result], parameters Parameters) {
	p.t.Helper()
	run(p, func(ctx context.Context, _ *chromedp.Target) (Result, error) {
		return chromedp.Call(ctx, c, parameters)
	})
}

// holdReads makes each later read of records wait for passRead, and runs a statement on its url first. A held read does not time out.
func (p *page) holdReads(change string) {
	p.t.Helper()
	eval[bool](p, fmt.Sprintf(`(window.send = fetch, window.fetch = async (url, init) => {
		if (url.pathname.endsWith("/records")) {
			await new Promise((done, failed) => {
				window.release = done;
				init.signal.addEventListener("abort", () => init.signal.reason.name === "AbortError" && failed(init.signal.reason));
			});
			%s;
		}
		return send(url, { ...init, signal: null });
	}, true)`, change))
}

func (p *page) passRead() {
	p.t.Helper()
	p.until("window.release")
	eval[bool](p, `(release(), delete window.release)`)
}

func (p *page) passAllReads() {
	p.t.Helper()
	eval[bool](p, `(window.fetch = send, window.release?.(), true)`)
}

// click is for controls that come after many others, which Tab would be slow to pass.
func (p *page) click(selector string) {
	p.t.Helper()
	p.until(fmt.Sprintf("document.querySelector(%s)?.checkVisibility()", quote(selector)))
	eval[bool](p, fmt.Sprintf("(document.querySelector(%s).click(), true)", quote(selector)))
}

// seeOnScreen waits until all of an element is inside the window, and is not covered.
func (p *page) seeOnScreen(selector string) {
	p.t.Helper()
	p.until(fmt.Sprintf(`((e, box = e.getBoundingClientRect()) => box.width > 0 && box.left >= 0 && box.top >= 0 && box.right <= innerWidth &&
		box.bottom <= innerHeight && e.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)))(
		document.querySelector(%s))`, quote(selector)))
}

func tailsWhatWasTyped(s *cluster, p *page) {
	s.create("typed", 2, 1)
	s.write(record("typed", 0, "wanted", "other partition"), record("typed", 1, "else", "other key"), record("typed", 1, "wanted", "first"))
	p.open("topic?name=typed&tab=records&from=oldest")
	p.replace("#partition", "1")
	p.replace("#search", "want")
	p.activate("#tail")
	p.see(recordsStatus, "Live")
	run(p, chromedp.Reload())
	p.see(recordsStatus, "Live")
	p.activate("#send")
	p.tabTo("[name=key]")
	p.press("wanted\tsecond\t\t1")
	p.activate(submit)
	p.see(firstRow, "second")
	p.see(recordsStatus, "Live")
	p.until(`document.querySelectorAll("tbody tr").length === 2`)
}

func pagesFromAPausedTail(s *cluster, p *page) {
	s.create("paused", 1, 1)
	s.fill("paused", 1, 120)
	p.tail("paused")
	s.write(record("paused", 0, "", "while live"))
	p.see(firstRow, "while live")
	p.press(enter)
	p.see(recordsStatus, "Paused")
	s.write(record("paused", 0, "", "while paused"))
	p.press(enter)
	p.see(firstRow, "while paused")
	p.see(lastRow, "key-70.")
	p.press(enter)
	s.write(record("paused", 0, "", "afterwards"))
	p.activate("#older")
	p.see(firstRow, "key-69.")
	eval[bool](p, `(history.back(), true)`)
	p.see(firstRow, "while paused")

	p.tail("paused")
	p.press(enter)
	s.write(record("paused", 0, "", "latest"))
	p.activate("#newer")
	p.see(recordsStatus, "1 shown")
	p.see(firstRow, "latest")
}

func marksWhatATailPassedOver(s *cluster, p *page) {
	s.create("bursts", 1, 1)
	s.write(record("bursts", 0, "", "before the burst"))
	p.tail("bursts")
	p.holdReads("")
	p.until("window.release")
	s.fill("bursts", 1, 300)
	p.passAllReads()
	p.see("tr.gap", "passed over here: 250")
	p.see(firstRow, "key-299.")
	p.see(lastRow, "before the burst")
	for _, width := range []int64{narrowScreen, wideScreen} {
		run(p, chromedp.EmulateViewport(width, screenHeight))
		eval[bool](p, `(scrollTo(0, document.body.scrollHeight), true)`)
		p.see(recordsStatus, "Live", "passed over: 250")
		p.seeOnScreen(recordsStatus)
	}
	p.shoot("tail-burst")
	p.click("tr.gap a")
	p.see(firstRow, "key-249.")

	// A tail that looks for a key passes over nothing, so a burst pushes out what it had.
	p.open("topic?name=bursts&tab=records&key=key-&tail=1")
	s.fill("bursts", 1, 600)
	p.see(firstRow, "key-599.")
	p.see(recordsStatus, "keeps up to 500")
	oldest := eval[int](p, `Number(document.querySelector("tbody tr:last-child button").textContent)`)
	p.click("#older")
	p.until(fmt.Sprintf(`document.querySelector("tbody tr").dataset.key === "0 %d"`, oldest-1))
}

func keepsThePageInTheAddress(s *cluster, p *page) {
	s.create("paged", 2, 1)
	s.fill("paged", 2, 200)
	p.open("topic?name=paged&tab=records")
	p.tabTo("#older")
	eval[bool](p, `(scrollTo(0, document.body.scrollHeight), true)`)
	p.seeOnScreen("#older")
	p.press(enter)
	p.see(firstRow, "key-149.")
	p.seeOnScreen(firstRow)
	p.press(enter)
	p.see(firstRow, "key-99.")
	route := eval[string](p, "location.hash.slice(2)")
	s.write(record("paged", 0, "late", ""))
	run(p, chromedp.Reload())
	p.see(firstRow, "key-99.")
	for _, first := range []string{"key-149.", "key-199."} {
		eval[bool](p, `(history.back(), true)`)
		p.see(firstRow, first)
	}
	p.open(route)
	p.see(firstRow, "key-99.")
	p.see(lastRow, "key-50.")
	p.activate("#show")
	p.see(firstRow, "late")
}

func retriesAPage(_ *cluster, p *page) {
	p.open("topic?name=orders&tab=records&from=oldest")
	p.holdReads(`throw new TypeError("Failed to fetch")`)
	p.activate("#newer")
	p.passRead()
	p.see("[role=alert]", "does not answer", "What is shown is old")
	p.see(firstRow, "key-0.")
	p.shoot("page-failed")
	p.passAllReads()
	p.click("#retry")
	p.see(firstRow, "key-50.")
	p.until(`!document.querySelector(".notice") && !document.querySelector("#retry").checkVisibility()`)
}

func reportsOnASearch(_ *cluster, p *page) {
	p.open("topic?name=orders&tab=records&partition=0")
	p.holdReads(`url.searchParams.set("limit", 1)`) // which ends a call early, as a large topic would
	p.search("500." + enter)
	p.see(recordsStatus, "Searching")
	p.passRead()
	p.see(recordsStatus, "1 shown", "Not searched yet")
	p.until(`(({ position }) => position > 0.1 && position < 0.9)(document.querySelector("progress"))`)
	p.shoot("searching")
	p.activate("#stop")
	p.see(recordsStatus, "Stopped. 1 shown")
	p.passAllReads()
	p.press(enter)
	p.see(recordsStatus, "3 shown, of 1,500 searched. The search has covered the whole partition.")
	p.see(firstRow, "key-2500.")
	p.see(lastRow, "key-500.")
	p.until(`!document.querySelector("progress").checkVisibility()`)

	p.open("topic?name=orders&tab=records&key=absent")
	p.see(recordsStatus, "0 shown, of 3,000 searched. The search has covered the whole topic.")
	p.open("topic?name=orders&tab=records&from=oldest&key=77")
	p.see(recordsStatus, "50 shown", "Not searched yet")
	p.activate("#newer")
	p.see(recordsStatus, "7 shown", "The search has reached the newest record.")
}

func takesBackAShownOffset(_ *cluster, p *page) {
	defer command(p, emulation.SetLocaleOverride, emulation.SetLocaleOverrideParams{})
	for locale, ambiguous := range map[string]string{"de_DE": "1,499", "fr_FR": "1.499", "ar_EG": "14.99"} {
		command(p, emulation.SetLocaleOverride, emulation.SetLocaleOverrideParams{})
		command(p, emulation.SetLocaleOverride, emulation.SetLocaleOverrideParams{Locale: locale})
		p.open("topic?name=orders&tab=records&partition=0&from=offset&offset=1499")
		p.until(`document.querySelector("tbody button").textContent === "1499"`)
		p.replace("#offset", ambiguous)
		p.until(`!document.querySelector("#offset").validity.valid`)
		shown := eval[string](p, `import("./assets/format.js").then(({ count }) => count(1234))`) // as the other pages have it
		if shown == "1,234" {
			p.t.Fatalf("the browser ignores the locale %s", locale)
		}
		p.replace("#offset", shown+enter)
		p.see(firstRow, "key-2468.")
	}
}

func showsLongFieldsWhole(s *cluster, p *page) {
	trace := "java.lang.IllegalStateException: no stock\n" + strings.Repeat("\tat shop.Orders.reserve(Orders.java:42)\n", 400) + "Caused by: the end"
	key, name := strings.Repeat("k", 2000)+"end of key", strings.Repeat("n", 200)+"end of name"
	r := record("failures", 0, key, strings.Repeat("x", 32<<10-1)+"😀 end of value")
	r.Headers = []kgo.RecordHeader{
		{Key: "trace", Value: []byte(trace)},
		{Key: name, Value: []byte("two\nlines")},
		{Key: "binary", Value: append(make([]byte, 96), "end of binary"...)},
	}
	s.create("failures", 1, 1)
	s.write(r)
	p.open("topic?name=failures&tab=records")
	p.activate("tbody button")
	p.see("dialog [aria-label=Key] pre", key)
	p.see("dialog .headers", trace, name, "two\nlines", "end of binary")
	p.until(`[...document.querySelectorAll("dialog td, dialog .scroll")].every((e) => e.scrollWidth <= e.clientWidth)`)
	p.tabTo("dialog [aria-label=Value] select")
	p.press("Part 2")
	p.see("dialog [aria-label=Value] pre", "😀 end of value")
	p.shoot("record-long")
}

func showsALargeRecordInParts(s *cluster, p *page) {
	value := make([]byte, 900_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value) // which cannot fail
	copy(value[len(value)-16:], "the last sixteen")
	s.create("large", 1, 1)
	s.write(&kgo.Record{Topic: "large", Value: value})
	dir := p.t.TempDir()
	command(p, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir})
	p.open("topic?name=large&tab=records")
	p.activate("tbody button")
	const modest = `document.querySelector("dialog").textContent.length < 100_000` // layout takes time in proportion
	p.see("dialog pre", "00000000  ")
	p.shoot("record-large")
	p.until(modest)
	p.tabTo("dialog select")
	p.press("Part 110")
	p.see("dialog pre", "000dbb90  ", "the last sixteen")
	p.press("\t\t", enter)
	p.see("dialog [aria-pressed=true]", "Text")
	p.until(modest)
	p.activate("dialog .save")
	eventually(p.t, func() error {
		saved, err := os.ReadFile(filepath.Join(dir, "value.bin"))
		if err == nil && !bytes.Equal(saved, value) {
			return fmt.Errorf("the %d bytes that were saved are not the value", len(saved))
		}
		return err
	})
}

func fitsRecordsOnAPhone(s *cluster, p *page) {
	s.create("narrow", 1, 1)
	r := record("narrow", 0, strings.Repeat("key ", 100), strings.Repeat("value ", 100))
	r.Headers = []kgo.RecordHeader{{Key: "id", Value: []byte("4bf92f35")}, {Key: "trace", Value: bytes.Repeat([]byte("at Orders\n"), 50)}}
	s.write(record("narrow", 0, "short", "one"), r)
	run(p, chromedp.EmulateViewport(narrowScreen, screenHeight))
	defer run(p, chromedp.EmulateViewport(wideScreen, screenHeight))
	p.open("topic?name=narrow&tab=records")
	for column := 1; column <= 5; column++ {
		p.seeOnScreen(fmt.Sprintf("tbody td:nth-child(%d)", column))
	}
	p.activate("tbody button")
	p.see("dialog .headers", "4bf92f35")
	p.until(`[document.documentElement, ...document.querySelectorAll("dialog, .scroll")].every((e) => e.scrollWidth <= e.clientWidth)`)
}
