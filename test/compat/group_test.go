//go:build compat

package compat

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"millrace/test/interop"
)

func TestGroupsOutliveTheirCoordinator(t *testing.T) {
	interop.RunGroups(t, []interop.Client{javaClient(t), kcatClient(t), confluentKafka(t), kafkaPython(t), kafkaJS(t)})
}

// leaveTimeout is how long a member has to leave, after which it is killed and its session expires.
const leaveTimeout = 10 * time.Second

// member runs a program that prints a partition and an offset for each record, and leaves at SIGTERM.
func (p program) member(ctx context.Context, got func(int32, int64), args ...string) error {
	cmd := exec.CommandContext(ctx, p.command[0], slices.Concat(p.command[1:], args)...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = append(os.Environ(), p.env...), &stderr
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, leaveTimeout
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		var partition int32
		var offset int64
		if _, err := fmt.Sscan(lines.Text(), &partition, &offset); err == nil { // KafkaJS logs here too
			got(partition, offset)
		}
	}
	_ = cmd.Wait() // any end is an error to a caller that did not ask for it
	return fmt.Errorf("%q ended with %v\n%s", cmd.Args, cmd.ProcessState, tail(stderr.String()))
}

func (k tools) groups(t *testing.T) {
	const topic, group = "grouped", "readers"
	interop.CreateTopic(t, k.broker, topic, 1)
	k.run(t, "ConsoleProducer", "one\ntwo\nthree\n", "--topic", topic)
	read := func(protocol interop.Protocol, count int) []string {
		return k.run(t, "consumer.ConsoleConsumer", "", "--topic", topic, "--group", group, "--from-beginning",
			"--max-messages", strconv.Itoa(count), "--command-property", "group.protocol="+string(protocol))
	}
	manage := func(args ...string) []string { return k.run(t, "consumer.group.ConsumerGroupCommand", "", args...) }

	wantLines(t, read(interop.Classic, 1), "one")
	wantMatch(t, manage("--describe", "--group", group), `^readers +grouped +0 +1 +3 +2 `)
	wantLines(t, read(interop.KIP848, 2), "two", "three")
	wantMatch(t, manage("--list", "--type", "--state"), `^readers +Consumer +Empty`)
	wantMatch(t, manage("--reset-offsets", "--group", group, "--topic", topic, "--shift-by", "-2", "--execute"), `^readers +grouped +0 +1\b`)
	wantMatch(t, manage("--describe", "--group", group), `^readers +grouped +0 +1 +3 +2 `)
	wantMatch(t, manage("--delete-offsets", "--group", group, "--topic", topic), `^grouped +0 +Successful`)
	wantMatch(t, manage("--delete", "--group", group), `\('readers'\) was successful`)
}
