package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"millrace/test/rig"
)

// TestClientCommands also runs against Kafka, with MILLRACE_TEST_TARGET=kafka. There a step may
// fail now and then, because Kafka answers a change to a topic before its metadata shows it.
func TestClientCommands(t *testing.T) { runScripts(t, "testdata/client", rig.Target()) }

func TestServe(t *testing.T) { runScripts(t, "testdata/serve", rig.Millrace) }

func TestCluster(t *testing.T) { runScripts(t, "testdata/cluster", rig.Millrace) }

// runScripts runs the built binary from each script in dir. A script has $ADDR, $HTTP, $ADDR2 and
// $HTTP2, which are free loopback addresses, and the commands listed here.
func runScripts(t *testing.T, dir string, kind rig.Kind) {
	t.Parallel()
	binary, err := rig.Binary()
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir:   dir,
		Setup: func(env *testscript.Env) error { return setUp(env, binary, kind) },
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"millrace":     positive(cmdMillrace),
			"fails":        positive(cmdFails),
			"broker":       positive(cmdBroker),
			"cluster":      positive(cmdCluster),
			"certificates": positive(cmdCertificates),
			"until":        positive(cmdUntil),
			"ports":        positive(cmdPorts),
			"get":          positive(cmdGet),
			"start":        positive(cmdStart),
			"type":         positive(cmdType),
			"await":        positive(cmdAwait),
			"signal":       positive(cmdSignal),
			"exits":        positive(cmdExits),
		},
	})
}

func positive(command func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("this command cannot be negated")
		}
		command(ts, args)
	}
}

// A scriptState is what one script has running.
type scriptState struct {
	kind      rig.Kind
	broker    *rig.Broker
	cluster   *rig.Cluster
	processes map[string]*process
}

type stateKey struct{}

func stateOf(ts *testscript.TestScript) *scriptState { return ts.Value(stateKey{}).(*scriptState) }

func setUp(env *testscript.Env, binary string, kind rig.Kind) error {
	addrs, err := rig.FreeAddrs(4)
	if err != nil {
		return err
	}
	for i, name := range []string{"ADDR", "HTTP", "ADDR2", "HTTP2"} {
		env.Setenv(name, addrs[i])
	}
	// No script may reach the default port, where a developer's own broker could be.
	env.Setenv("MILLRACE_BROKERS", addrs[0])
	env.Setenv("PATH", env.WorkDir+string(os.PathListSeparator)+env.Getenv("PATH"))
	env.Values[stateKey{}] = &scriptState{kind: kind, processes: make(map[string]*process)}
	return os.Symlink(binary, filepath.Join(env.WorkDir, "millrace"))
}

// millrace ARG... checks that millrace succeeds.
func cmdMillrace(ts *testscript.TestScript, args []string) { ts.Check(ts.Exec("millrace", args...)) }

// fails STATUS PATTERN ARG... checks that millrace exits with the status, having printed nothing
// but one line on standard error.
func cmdFails(ts *testscript.TestScript, args []string) {
	exit, ok := errors.AsType[*exec.ExitError](ts.Exec("millrace", args[2:]...))
	if !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("ended with %v, want exit status %s", exit, args[0])
	}
	if ts.ReadFile("stdout") != "" || !matches(ts, `\Amillrace: .*(?:`+args[1]+`).*\n\z`, ts.ReadFile("stderr")) {
		ts.Fatalf("want only one line, on standard error, that matches %s", args[1])
	}
}

// broker start [NAME=VALUE]... runs a broker and points $MILLRACE_BROKERS at it. broker kill ends
// it, and broker again brings it back.
func cmdBroker(ts *testscript.TestScript, args []string) {
	s := stateOf(ts)
	switch args[0] {
	case "start":
		settings := make(map[string]string)
		for _, setting := range args[1:] {
			name, value, _ := strings.Cut(setting, "=")
			settings[name] = value
		}
		var err error
		s.broker, err = rig.Start(rig.Options{
			Kind: s.kind, Dir: ts.Getenv("WORK"), Settings: settings, JVMFlags: []string{"-XX:TieredStopAtLevel=1"},
		})
		ts.Check(err)
		ts.Defer(s.broker.Kill)
		ts.Setenv("MILLRACE_BROKERS", s.broker.Addr)
	case "kill":
		s.broker.Kill()
	case "again":
		ts.Check(s.broker.Run())
	default:
		ts.Fatalf("unknown operation %s", args[0])
	}
}

// get URL prints the status of the reply, and then its body.
func cmdGet(ts *testscript.TestScript, args []string) {
	client := http.Client{Timeout: waitLimit, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get(args[0])
	ts.Check(err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	ts.Check(err)
	_, err = fmt.Fprintf(ts.Stdout(), "%d\n%s", reply.StatusCode, body)
	ts.Check(err)
}

// certificates writes the authority ca.pem with ca.jwks, and from it ca-broker.pem, ca-alice.pem and alice.token.
func cmdCertificates(ts *testscript.TestScript, _ []string) {
	authority, err := rig.NewAuthority(ts.MkAbs("."), "ca")
	ts.Check(err)
	for _, name := range []string{"broker", "alice"} {
		_, err = authority.Issue(name)
		ts.Check(err)
	}
	token, err := authority.Token(rig.Claims("alice"))
	ts.Check(errors.Join(err, os.WriteFile(ts.MkAbs("alice.token"), []byte(token), 0o600)))
}
