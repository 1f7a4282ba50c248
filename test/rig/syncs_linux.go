package rig

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// DiskCalls are the system calls that DelayDisk delays.
type DiskCalls string

// Each includes the one before. Reads of open files are never delayed, since the page cache answers most.
const (
	Syncs          DiskCalls = "fsync,fdatasync,syncfs,msync"
	WritesAndSyncs           = Syncs + ",write,pwrite64,writev,pwritev,fallocate,ftruncate,sync_file_range"
	AllDiskCalls             = WritesAndSyncs + ",%file,%%stat,%%statfs"
)

// Hang is a delay that outlasts any test.
const Hang = 1000 * time.Second

// HoldSyncs is DelayDisk for syncs that hang.
func (b *Broker) HoldSyncs() (release func(), err error) { return b.DelayDisk(Syncs, Hang) }

// DelayDisk makes each such call of a running broker wait for a delay, or until the broker exits or release is
// called, which may be done more than once. The network and the broker's output go on. It needs strace, and the right
// to trace the broker. A broker takes one delay at a time. Release it before Pause.
//
// The calls are those on the given directories, or else on DataDir. strace knows files only by their whole names, so
// a segment that is created later takes writes. It cannot be made durable, since that syncs a directory above it.
// With Syncs and no directories, every sync waits, whatever its file.
func (b *Broker) DelayDisk(calls DiskCalls, delay time.Duration, dirs ...string) (release func(), err error) {
	args := []string{
		"-f", "-p", strconv.Itoa(b.PID()), "-s", "0", "-e", "trace=" + string(calls),
		"-e", fmt.Sprintf("inject=%s:delay_enter=%dms", calls, delay.Milliseconds()),
	}
	if len(dirs) == 0 && calls != Syncs {
		dirs = []string{b.DataDir}
	}
	for _, dir := range dirs {
		paths, err := writtenPaths(dir)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			args = append(args, "-P", path)
		}
	}
	cmd := exec.Command("strace", args...)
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
	lines := bufio.NewScanner(messages)
	if !lines.Scan() || !strings.Contains(lines.Text(), " attached") {
		release()
		return nil, errors.Join(fmt.Errorf("cannot trace node %d: %s", b.ID, lines.Text()), lines.Err())
	}
	// While strace delays a thread, the broker's process cannot end. So strace is released when it reports any thread's exit.
	go func() {
		for lines.Scan() && !strings.Contains(lines.Text(), "+++ ") {
		}
		release()
	}()
	return release, nil
}

// writtenPaths lists a data directory and what it holds, with the files that a broker creates there only when it first
// needs them. It leaves out the indexes, which are written through memory.
func writtenPaths(dir string) ([]string, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	paths := []string{filepath.Join(dir, ".probe")}
	err = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) { // the broker has just removed it
			return nil
		}
		if !strings.HasSuffix(path, "index") {
			paths = append(paths, path)
		}
		return err
	})
	return paths, err
}
