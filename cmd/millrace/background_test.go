package main

import (
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// waitLimit turns a hang into a failure. No test passes by waiting it out.
const waitLimit = time.Minute

// A process is a millrace that runs beside its script. The library's own background commands
// cannot be fed, watched or sent SIGTERM.
type process struct {
	cmd     *exec.Cmd
	input   io.Writer
	printed chan struct{} // holds a token when there is output that await has not seen
	exited  chan struct{}
	mu      struct {
		sync.Mutex
		output []byte // standard output and standard error together
	}
}

func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mu.output = append(p.mu.output, text...)
	select {
	case p.printed <- struct{}{}:
	default:
	}
	return len(text), nil
}

func (p *process) output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(p.mu.output)
}

func processNamed(ts *testscript.TestScript, name string) *process {
	p, ok := stateOf(ts).processes[name]
	if !ok {
		ts.Fatalf("nothing was started as %s", name)
	}
	return p
}

func matches(ts *testscript.TestScript, pattern, text string) bool {
	matched, err := regexp.MatchString("(?m)"+pattern, text)
	ts.Check(err)
	return matched
}

// start NAME [VARIABLE=VALUE]... ARG... runs millrace in the background. Of the script's
// environment it gets only $MILLRACE_BROKERS.
func cmdStart(ts *testscript.TestScript, args []string) {
	name, args := args[0], args[1:]
	environment := []string{"MILLRACE_BROKERS=" + ts.Getenv("MILLRACE_BROKERS")}
	for matches(ts, `^[A-Z0-9_]+=`, args[0]) {
		environment, args = append(environment, args[0]), args[1:]
	}
	p := &process{cmd: exec.Command(ts.MkAbs("millrace"), args...), printed: make(chan struct{}, 1), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = ts.MkAbs("."), environment, p, p
	var err error
	p.input, err = p.cmd.StdinPipe()
	ts.Check(err)
	ts.Check(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // exits reads the status
		close(p.exited)
	}()
	ts.Defer(func() {
		_ = p.cmd.Process.Kill() // fails only if it has exited
		<-p.exited
	})
	stateOf(ts).processes[name] = p
}

// type NAME LINE writes a line to the process, and leaves its input open.
func cmdType(ts *testscript.TestScript, args []string) {
	_, err := fmt.Fprintln(processNamed(ts, args[0]).input, args[1])
	ts.Check(err)
}

// await NAME PATTERN waits until the process has printed a match.
func cmdAwait(ts *testscript.TestScript, args []string) {
	p, deadline := processNamed(ts, args[0]), time.After(waitLimit)
	for !matches(ts, args[1], p.output()) {
		select {
		case <-p.printed:
		case <-p.exited:
			if !matches(ts, args[1], p.output()) {
				ts.Fatalf("it ended with %v, having printed:\n%s", p.cmd.ProcessState, p.output())
			}
		case <-deadline:
			ts.Fatalf("timed out; it has printed:\n%s", p.output())
		}
	}
}

// signal NAME INT|TERM sends a signal.
func cmdSignal(ts *testscript.TestScript, args []string) {
	sig, ok := map[string]syscall.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM}[args[1]]
	if !ok {
		ts.Fatalf("unknown signal %s", args[1])
	}
	ts.Check(processNamed(ts, args[0]).cmd.Process.Signal(sig))
}

// exits NAME STATUS waits for the process to end with the status, as a shell gives it, and prints
// all of its output but the warning about the host.
func cmdExits(ts *testscript.TestScript, args []string) {
	p := processNamed(ts, args[0])
	select {
	case <-p.exited:
	case <-time.After(waitLimit):
		ts.Fatalf("timed out; it has printed:\n%s", p.output())
	}
	_, err := io.WriteString(ts.Stdout(), hostWarning.ReplaceAllString(p.output(), ""))
	ts.Check(err)
	status := p.cmd.ProcessState.ExitCode()
	if wait := p.cmd.ProcessState.Sys().(syscall.WaitStatus); wait.Signaled() {
		status = 128 + int(wait.Signal())
	}
	if fmt.Sprint(status) != args[1] {
		ts.Fatalf("exit status %d, want %s", status, args[1])
	}
}
