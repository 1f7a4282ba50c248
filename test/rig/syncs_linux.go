package rig

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
)

// HoldSyncs makes every sync that a running broker begins wait until release is called, which may be called
// more than once. It needs strace, and the right to trace the broker. Release it before any signal to the broker.
func (b *Broker) HoldSyncs() (release func(), err error) {
	const calls = "fsync,fdatasync,syncfs,msync"
	cmd := exec.Command("strace", "-f", "-p", strconv.Itoa(b.PID()), "-o", os.DevNull,
		"-e", "trace="+calls, "-e", "inject="+calls+":delay_enter=1000s")
	cmd.SysProcAttr = processAttributes()
	messages, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	release = sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // the kernel then lets the broker's threads go on
		_ = cmd.Wait()         // which only reports the signal
	})
	// strace's first line says that it has every thread, or why it has none.
	line, err := bufio.NewReader(messages).ReadString('\n')
	if !strings.Contains(line, " attached") {
		release()
		return nil, errors.Join(fmt.Errorf("cannot trace node %d: %s", b.ID, line), err)
	}
	return release, nil
}
