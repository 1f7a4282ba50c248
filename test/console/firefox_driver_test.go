//go:build browser

package console

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

// firefoxPreferences keep Firefox from looking up any name, and let Tab reach links on macOS too.
const firefoxPreferences = `user_pref("network.dns.disabled", true);
user_pref("network.proxy.type", 0);
user_pref("accessibility.tabfocus", 7);
user_pref("intl.locale.requested", "en-US");
`

// firefox drives one tab by WebDriver BiDi. It reads events only while it waits for a reply, so it needs no goroutine.
type firefox struct {
	page   *page
	socket *websocket.Conn
	tab    string
	lastID int

	// user and password answer the browser's login prompt, which is cancelled if user is empty.
	user, password string
	prompts        int
}

// object is a command's parameters.
type object = map[string]any

// bidiMessage is a reply or an event.
type bidiMessage struct {
	ID                     int
	Method, Error, Message string
	Result                 json.RawMessage
	Params                 struct {
		Text, Level string
		IsBlocked   bool
		Request     struct{ Request string }
	}
}

// browseInFirefox is browse for Firefox, which takes any server's certificate. The page cannot run chromedp's actions.
func browseInFirefox(t testing.TB, base string) *page {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	socket, _, err := websocket.Dial(ctx, startFirefox(t)+"/session", nil) //nolint:bodyclose // the library owns the body
	must(t, err)
	socket.SetReadLimit(-1)
	p := &page{t: t, base: base}
	f := &firefox{page: p, socket: socket}
	p.firefox = f
	t.Cleanup(func() {
		_ = socket.CloseNow() // Firefox is about to be killed
		if len(p.complaints) > 0 {
			t.Errorf("Firefox said %q", p.complaints)
		}
	})
	f.call("session.new", object{"capabilities": object{"alwaysMatch": object{"acceptInsecureCerts": true}}})
	var tab struct{ Context string }
	must(t, json.Unmarshal(f.call("browsingContext.create", object{"type": "tab"}), &tab))
	f.tab = tab.Context
	f.call("browsingContext.setViewport", object{"context": f.tab, "viewport": object{"width": wideScreen, "height": screenHeight}})
	f.call("session.subscribe", object{"events": []string{"log.entryAdded", "network.authRequired"}, "contexts": []string{f.tab}})
	f.call("network.addIntercept", object{"phases": []string{"authRequired"}})
	return p
}

// startFirefox returns the address of its WebDriver BiDi server.
func startFirefox(t testing.TB) string {
	t.Helper()
	profile := t.TempDir()
	must(t, os.WriteFile(filepath.Join(profile, "user.js"), []byte(firefoxPreferences), 0o600))
	process := exec.Command(cmp.Or(os.Getenv("MILLRACE_TEST_FIREFOX"), "firefox-esr"),
		"--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0")
	process.Env = append(os.Environ(), "TZ=UTC", "HOME="+profile)
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, process.Start())
	t.Cleanup(func() {
		must(t, syscall.Kill(-process.Process.Pid, syscall.SIGKILL)) // with its children, which write to the profile
		_ = process.Wait()                                           // it reports the signal
	})
	var server struct {
		Host string `json:"ws_host"`
		Port int    `json:"ws_port"`
	}
	eventually(t, func() error {
		data, err := os.ReadFile(filepath.Join(profile, "WebDriverBiDiServer.json"))
		if err != nil {
			return err
		}
		return json.Unmarshal(data, &server)
	})
	return fmt.Sprintf("ws://%s:%d", server.Host, server.Port)
}

func (f *firefox) send(ctx context.Context, method string, params object) (id int) {
	f.page.t.Helper()
	f.lastID++
	must(f.page.t, wsjson.Write(ctx, f.socket, object{"id": f.lastID, "method": method, "params": params}))
	return f.lastID
}

func (f *firefox) call(method string, params object) json.RawMessage {
	t := f.page.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	id := f.send(ctx, method, params)
	for {
		var m bidiMessage
		must(t, wsjson.Read(ctx, f.socket, &m))
		switch {
		case m.Error != "":
			t.Fatalf("%s %v: %s: %s", method, params, m.Error, m.Message)
		case m.ID == id:
			return m.Result
		case m.Method == "log.entryAdded":
			f.page.complaints = append(f.page.complaints, m.Params.Level+": "+m.Params.Text)
		case m.Method == "network.authRequired" && m.Params.IsBlocked:
			f.answerPrompt(ctx, m.Params.Request.Request)
		}
	}
}

func (f *firefox) answerPrompt(ctx context.Context, request string) {
	f.page.t.Helper()
	f.prompts++
	answer := object{"request": request, "action": "cancel"}
	if f.user != "" {
		answer["action"], answer["credentials"] = "provideCredentials", object{"type": "password", "username": f.user, "password": f.password}
	}
	f.send(ctx, "network.continueWithAuth", answer)
}

func (f *firefox) navigate(url string) {
	f.page.t.Helper()
	f.call("browsingContext.navigate", object{"context": f.tab, "url": url, "wait": "complete"})
}

// evaluate returns an expression's value as JSON.
func (f *firefox) evaluate(expression string) []byte {
	t := f.page.t
	t.Helper()
	var reply struct {
		Result           struct{ Value string }
		ExceptionDetails *struct{ Text string }
	}
	must(t, json.Unmarshal(f.call("script.evaluate", object{
		"expression": "Promise.resolve(" + expression + ").then(JSON.stringify)", "target": object{"context": f.tab}, "awaitPromise": true,
	}), &reply))
	if reply.ExceptionDetails != nil {
		t.Fatalf("%s throws %s", expression, reply.ExceptionDetails.Text)
	}
	return []byte(reply.Result.Value)
}

// webDriverKeys are WebDriver's codes for the keys that the tests write as control characters.
var webDriverKeys = map[string]string{"\b": "\ue003", "\t": "\ue004", enter: "\ue006", escape: "\ue00c"}

func (f *firefox) press(keys string) {
	f.page.t.Helper()
	var actions []object
	for _, key := range keys {
		value := cmp.Or(webDriverKeys[string(key)], string(key))
		actions = append(actions, object{"type": "keyDown", "value": value}, object{"type": "keyUp", "value": value})
	}
	f.call("input.performActions", object{"context": f.tab, "actions": []object{{"type": "key", "id": "keyboard", "actions": actions}}})
}
