// Package peer runs the programs that the benchmark's own generator cannot drive: RocketMQ and NATS,
// each under its own client, and Kafka's perf-test tools. Every client is a driver, a process that
// stays up, so that it stays warm, and answers each line of its input with one that begins "ok" or
// "error". Nothing here is safe for concurrent use.
package peer

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"millrace/bench/host"
)

// answerTimeout bounds the wait for a driver's answer.
const answerTimeout = 5 * time.Minute

// Process is a running server or driver.
type Process struct {
	name    string
	cmd     *exec.Cmd
	input   io.Writer
	answers *bufio.Reader
	logPath string
}

// Start runs a driver in dir, where it also keeps the process's standard error under the name.
func Start(dir, name string, command ...string) (*Process, error) {
	return start(dir, name, true, command)
}

// start keeps the standard output too of a process that gives no answers.
func start(dir, name string, answers bool, command []string) (*Process, error) {
	p := &Process{name: name, cmd: exec.Command(command[0], command[1:]...), logPath: filepath.Join(dir, name+".txt")}
	diagnostics, err := os.Create(p.logPath)
	if err != nil {
		return nil, err
	}
	defer func() { _ = diagnostics.Close() }() // the child has its own
	p.cmd.Dir, p.cmd.Stderr, p.cmd.SysProcAttr = dir, diagnostics, host.ChildAttributes()
	if !answers {
		p.cmd.Stdout = diagnostics
		return p, p.cmd.Start()
	}
	if p.input, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.answers = bufio.NewReader(output)
	return p, p.cmd.Start()
}

// ID identifies the process to the operating system.
func (p *Process) ID() host.Process { return host.Process(p.cmd.Process.Pid) }

// Close kills the process and waits for it.
func (p *Process) Close() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	_ = p.cmd.Wait()         // reports the signal
}

// Ask sends one command, with tabs between its words, and returns the answer.
func (p *Process) Ask(ctx context.Context, words ...string) (string, error) {
	if _, err := fmt.Fprintln(p.input, strings.Join(words, "\t")); err != nil {
		return "", p.explain(err)
	}
	return p.Answer(ctx)
}

// Answer returns what follows the next "ok". It kills a process that takes too long.
func (p *Process) Answer(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = p.cmd.Process.Kill() })()
	for {
		line, err := p.answers.ReadString('\n')
		if err != nil {
			return "", p.explain(fmt.Errorf("no answer: %w", cmp.Or(ctx.Err(), err)))
		}
		switch first, rest, _ := strings.Cut(strings.TrimSpace(line), " "); first {
		case "ok":
			return rest, nil
		case "error":
			return "", p.explain(errors.New(rest))
		}
	}
}

func (p *Process) explain(err error) error {
	const shown = 1500
	diagnostics, _ := os.ReadFile(p.logPath)
	return fmt.Errorf("%s: %w\n%s", p.name, err, diagnostics[max(0, len(diagnostics)-shown):])
}
