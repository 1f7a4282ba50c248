package rig

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// Kind names a broker implementation.
type Kind string

// The brokers that the rig can run.
const (
	Millrace Kind = "millrace"
	Kafka    Kind = "kafka"
)

// processTimeout bounds a start or a stop. A JVM on a busy machine needs much of it.
const processTimeout = 2 * time.Minute

// Target is the broker that scenarios run against: Millrace, unless MILLRACE_TEST_TARGET is "kafka".
func Target() Kind {
	if os.Getenv("MILLRACE_TEST_TARGET") == string(Kafka) {
		return Kafka
	}
	return Millrace
}

// Options describes a broker to run.
type Options struct {
	Kind     Kind
	Dir      string            // holds the data and the process's output; the caller removes it
	DataDir  string            // replaces the data directory below Dir
	Settings map[string]string // broker settings under Kafka's names
	Security *Security         // nil for none
	Wrapper  []string          // a command that runs the broker, such as strace
	Binary   string            // Millrace only; replaces the one under test
	JVMFlags []string          // Kafka only
	// Command, if set, gives the command line of a broker that is neither Millrace nor Kafka.
	Command func(*Broker) ([]string, error)
}

// Broker is one broker process. It keeps its ports and data across restarts. It is not safe for
// concurrent use.
type Broker struct {
	ID       int
	Addr     string // the Kafka listener
	PeerAddr string // where a cluster's node listens for the others; Kafka's controller listener
	HTTPAddr string // Millrace only
	DataDir  string

	options    Options
	spareAddr  string // for a secured Kafka's own traffic
	membership membership
	command    []string
	process    *os.Process
	exited     chan struct{}
	exitErr    error
}

// Prepare picks ports and does whatever must precede a first start. It runs no broker.
func Prepare(options Options) (*Broker, error) {
	b, err := newBroker(options, 1)
	if err != nil {
		return nil, err
	}
	return b, b.prepare(membership{})
}

func newBroker(options Options, id int) (*Broker, error) {
	addrs, err := FreeAddrs(3)
	if err != nil {
		return nil, err
	}
	b := &Broker{ID: id, Addr: addrs[0], PeerAddr: addrs[1], spareAddr: addrs[2], options: options}
	b.DataDir = cmp.Or(options.DataDir, filepath.Join(options.Dir, "data"))
	if options.Kind != Kafka {
		b.HTTPAddr = addrs[2]
	}
	return b, nil
}

func (b *Broker) prepare(m membership) (err error) {
	b.membership = m
	switch {
	case b.options.Command != nil:
		b.command, err = b.options.Command(b)
	case b.options.Kind == Kafka:
		b.command, err = b.prepareKafka()
	default:
		b.command, err = b.prepareMillrace()
	}
	return err
}

// UseBinary has a Millrace node run another program from its next launch on, as after an upgrade.
func (b *Broker) UseBinary(path string) error {
	b.options.Binary = path
	return b.prepare(b.membership)
}

// UseSettings replaces a Millrace node's Options.Settings from its next launch on.
func (b *Broker) UseSettings(settings map[string]string) error {
	b.options.Settings = settings
	return b.prepare(b.membership)
}

// Start prepares a broker, runs it and waits until it serves.
func Start(options Options) (*Broker, error) {
	b, err := Prepare(options)
	if err != nil {
		return nil, err
	}
	return b, b.Run()
}

// Run launches a prepared or stopped broker and waits until it serves.
func (b *Broker) Run() error {
	if err := b.Launch(); err != nil {
		return err
	}
	err := b.AwaitReady()
	if err != nil {
		b.Kill()
	}
	return err
}

// Launch executes the broker and returns at once.
func (b *Broker) Launch() error {
	if b.Running() {
		return errors.New("the broker is already running")
	}
	output, err := os.OpenFile(b.outputPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	command := slices.Concat(b.options.Wrapper, b.command)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = processAttributes()
	if err := cmd.Start(); err != nil {
		return errors.Join(err, output.Close())
	}
	b.process, b.exited = cmd.Process, make(chan struct{})
	go func() {
		b.exitErr = errors.Join(cmd.Wait(), output.Close())
		close(b.exited)
	}()
	return nil
}

// PID is the id of the process last launched: the wrapper's, if there is one.
func (b *Broker) PID() int { return b.process.Pid }

// Kill sends SIGKILL and waits for the exit. It does nothing to a stopped broker.
func (b *Broker) Kill() {
	if b.signal(syscall.SIGKILL) {
		<-b.exited
	}
}

// Stop sends SIGTERM, waits for the exit and returns its error.
func (b *Broker) Stop() error {
	if !b.signal(syscall.SIGTERM) {
		return nil
	}
	b.Resume()
	err := b.Wait()
	if b.Running() {
		b.Kill()
		return errors.New("the broker ignored SIGTERM")
	}
	if b.options.Kind == Kafka {
		return nil // a JVM reports the signal in its status even after a clean stop
	}
	return err
}

// Wait waits for the process last launched to exit, and returns its error. It gives up on one that
// keeps running.
func (b *Broker) Wait() error {
	select {
	case <-b.exited:
		return b.exitErr
	case <-time.After(processTimeout):
		return errors.New("the broker did not exit")
	}
}

// Pause freezes the process with SIGSTOP. Its connections stay open and go unanswered.
func (b *Broker) Pause() {
	if b.signal(syscall.SIGSTOP) {
		awaitFrozen(b.PID())
	}
}

// Resume undoes Pause.
func (b *Broker) Resume() { b.signal(syscall.SIGCONT) }

// Wipe kills the broker and leaves it an empty disk. The data directory itself stays, since it may
// be a mount point.
func (b *Broker) Wipe() error {
	b.Kill()
	entries, err := os.ReadDir(b.DataDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if err := os.RemoveAll(filepath.Join(b.DataDir, entry.Name())); err != nil {
			return err
		}
	}
	return b.prepare(b.membership)
}

// Running reports whether the process exists, paused or not.
func (b *Broker) Running() bool {
	select {
	case <-b.exited:
		return false
	default:
		return b.process != nil
	}
}

// signal signals the process group, so that a wrapper and its broker both get it.
func (b *Broker) signal(sig syscall.Signal) (running bool) {
	running = b.Running()
	if running {
		_ = syscall.Kill(-b.process.Pid, sig) // fails only if the process has just exited
	}
	return running
}

// Output is everything that the broker has printed, over all of its runs.
func (b *Broker) Output() string {
	output, err := os.ReadFile(b.outputPath())
	if err != nil {
		return err.Error()
	}
	return string(output)
}

// LastOutput is the end of Output, for the report of a failure.
func (b *Broker) LastOutput() string {
	const shownBytes = 8000
	output := b.Output()
	return output[max(0, len(output)-shownBytes):]
}

func (b *Broker) outputPath() string { return filepath.Join(b.options.Dir, "output.txt") }
