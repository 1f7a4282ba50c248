package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kind names a broker implementation.
type Kind string

// The brokers that the rig can run.
const (
	Millrace Kind = "millrace"
	Kafka    Kind = "kafka"
)

// patience bounds a start or a stop. A JVM on a busy machine needs much of it.
const patience = 2 * time.Minute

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
	Settings map[string]string // broker settings under Kafka's names
	Wrapper  []string          // a command that runs the broker, such as strace
	JVMFlags []string          // Kafka only
}

// Broker is one broker process. It keeps its ports and data across restarts. It is not safe for
// concurrent use.
type Broker struct {
	Addr     string // the Kafka listener
	HTTPAddr string // Millrace only
	DataDir  string

	options Options
	command []string
	process *os.Process
	exited  chan struct{}
	exitErr error
}

// Prepare picks ports and does whatever must precede a first start. It runs no broker.
func Prepare(options Options) (*Broker, error) {
	addrs, err := FreeAddrs(2)
	if err != nil {
		return nil, err
	}
	b := &Broker{Addr: addrs[0], DataDir: filepath.Join(options.Dir, "data"), options: options}
	if options.Kind == Kafka {
		b.command, err = b.prepareKafka(addrs[1])
	} else {
		b.HTTPAddr = addrs[1]
		b.command, err = b.prepareMillrace()
	}
	return b, err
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
	if err := b.awaitReady(); err != nil {
		b.Kill()
		return fmt.Errorf("%s did not start: %w\n%s", b.options.Kind, err, b.Output())
	}
	return nil
}

// Launch executes the broker and returns at once.
func (b *Broker) Launch() error {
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

func (b *Broker) awaitReady() error {
	deadline := time.After(patience)
	for !b.serves() {
		select {
		case <-b.exited:
			return errors.Join(errors.New("it exited"), b.exitErr)
		case <-deadline:
			return errors.New("timed out")
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

// serves reports whether the broker lists itself, and a leader for every partition.
func (b *Broker) serves() bool {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.RequestRetries(0))
	if err != nil {
		return false
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	reply, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil || len(reply.Brokers) == 0 {
		return false
	}
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			if p.Leader < 0 && len(p.OfflineReplicas) == 0 || p.Leader < 0 && b.options.Kind == Kafka {
				return false
			}
		}
	}
	return true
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
	select {
	case <-b.exited:
	case <-time.After(patience):
		b.Kill()
		return errors.New("the broker ignored SIGTERM")
	}
	if b.options.Kind == Kafka {
		return nil // a JVM reports the signal in its status even after a clean stop
	}
	return b.exitErr
}

// signal reaches the process group, so that a wrapper and its broker both get it.
func (b *Broker) signal(sig syscall.Signal) (running bool) {
	if b.process == nil {
		return false
	}
	select {
	case <-b.exited:
		return false
	default:
		_ = syscall.Kill(-b.process.Pid, sig) // fails only if the process has just exited
		return true
	}
}

// Output is everything that the broker has printed, over all of its runs.
func (b *Broker) Output() string {
	output, err := os.ReadFile(b.outputPath())
	if err != nil {
		return err.Error()
	}
	return string(output)
}

func (b *Broker) outputPath() string { return filepath.Join(b.options.Dir, "output.txt") }
