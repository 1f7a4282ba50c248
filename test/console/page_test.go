//go:build browser

package console

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
)

// The sizes of a laptop's screen and a phone's.
const (
	wideScreen   = 1360
	narrowScreen = 390
	screenHeight = 860
)

// screenshots is the directory for pictures, if any are wanted.
var screenshots = os.Getenv("MILLRACE_TEST_SCREENSHOTS")

// page is a tab of a browser. Its methods fail the test.
type page struct {
	t       testing.TB
	base    string
	ctx     context.Context // of Chromium's tab
	firefox *firefox        // or else this is set

	mu         sync.Mutex
	complaints []string
}

// browse fails the test if the page throws, logs an error or breaks its content security policy.
func browse(t testing.TB, base string) *page {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(cmp.Or(os.Getenv("MILLRACE_TEST_CHROMIUM"), "chromium")), chromedp.StartTimeout(waitTimeout),
		chromedp.Env("TZ=UTC"), chromedp.Flag("lang", "en-US"),
		chromedp.Flag("host-resolver-rules", "MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	p := &page{t: t, ctx: ctx, base: base}
	must(t, chromedp.Do(ctx, chromedp.EmulateViewport(wideScreen, screenHeight)))
	var listener sync.WaitGroup
	messages := chromedp.Console(ctx)
	listener.Go(func() {
		for m, err := range messages {
			// Chromium logs every error status, which some tests ask for, and an address that does not answer.
			if text := m.Text; err == nil && !strings.Contains(text, "Failed to load resource") {
				p.mu.Lock()
				p.complaints = append(p.complaints, text)
				p.mu.Unlock()
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		listener.Wait()
		if len(p.complaints) > 0 {
			t.Errorf("the browser said:\n%s", strings.Join(p.complaints, "\n"))
		}
	})
	return p
}

// expectComplaint waits for one, and forgives all so far.
func (p *page) expectComplaint(part string) {
	p.t.Helper()
	eventually(p.t, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !strings.Contains(strings.Join(p.complaints, "\n"), part) {
			return fmt.Errorf("the browser has not said %q: %q", part, p.complaints)
		}
		p.complaints = nil
		return nil
	})
}

func run[T any](p *page, action chromedp.Action[T]) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, waitTimeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	must(p.t, err)
	return result
}

func eval[T any](p *page, expression string) (value T) {
	p.t.Helper()
	if p.firefox != nil {
		must(p.t, json.Unmarshal(p.firefox.evaluate(expression), &value))
		return value
	}
	return run(p, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

func quote(text string) string {
	data, _ := json.Marshal(text) // a string always can be
	return string(data)
}

// open loads the console afresh.
func (p *page) open(route string) {
	p.t.Helper()
	for _, url := range []string{"about:blank", p.base + "/#/" + route} {
		if p.firefox != nil {
			p.firefox.navigate(url)
		} else {
			run(p, chromedp.Navigate(url))
		}
	}
	p.until(`document.querySelector("main").ariaBusy === "false"`)
}

func (p *page) until(condition string) {
	p.t.Helper()
	eventually(p.t, func() error {
		if !eval[bool](p, "Boolean("+condition+")") {
			return fmt.Errorf("never true: %s\n%s", condition, eval[string](p, "document.body.innerText"))
		}
		return nil
	})
}

// see waits until the first element that a selector finds shows some texts.
func (p *page) see(selector string, texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		p.until(fmt.Sprintf("document.querySelector(%s)?.innerText.includes(%s)", quote(selector), quote(text)))
	}
}

func (p *page) press(keys ...string) {
	p.t.Helper()
	if p.firefox != nil {
		p.firefox.press(strings.Join(keys, ""))
	} else {
		run(p, chromedp.KeyEvent(strings.Join(keys, "")))
	}
}

// tabTo presses Tab until the focus is on what a selector finds, which fails if the keyboard cannot reach it.
func (p *page) tabTo(selector string) {
	p.t.Helper()
	p.until(fmt.Sprintf("document.querySelector(%s)", quote(selector)))
	for range 150 {
		if eval[bool](p, fmt.Sprintf("document.activeElement.matches(%s)", quote(selector))) {
			return
		}
		p.press("\t")
	}
	p.t.Fatalf("Tab does not reach %s", selector)
}

// activate presses Enter on what a selector finds.
func (p *page) activate(selector string) {
	p.t.Helper()
	p.tabTo(selector)
	p.press(enter)
}

// shoot saves a narrow picture in the dark theme, and a wide one in the light theme.
func (p *page) shoot(name string) {
	p.t.Helper()
	if screenshots == "" {
		return
	}
	must(p.t, os.MkdirAll(screenshots, 0o750))
	scrolled := eval[float64](p, "scrollY")
	for _, look := range []struct {
		suffix, theme string
		width         int64
	}{{"-narrow.png", "dark", narrowScreen}, {"-wide.png", "light", wideScreen}} {
		run(p, chromedp.EmulateViewport(look.width, screenHeight))
		eval[bool](p, fmt.Sprintf(`(theme.value = %q, theme.dispatchEvent(new Event("change")))`, look.theme))
		eval[bool](p, `(scrollTo(0, 0), true)`) // or a sticky bar is drawn halfway down the page, and leaves its place blank
		must(p.t, os.WriteFile(filepath.Join(screenshots, name+look.suffix), run(p, chromedp.FullScreenshot(100)), 0o600))
	}
	eval[bool](p, fmt.Sprintf(`(scrollTo(0, %v), true)`, scrolled))
}

// search types after the key "/". That one is made in the page, since chromedp types a character even if its keydown is cancelled.
func (p *page) search(keys string) {
	p.t.Helper()
	p.until(`!document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: "/", bubbles: true, cancelable: true }))`)
	p.press(keys)
}
