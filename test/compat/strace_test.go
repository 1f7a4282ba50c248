//go:build compat && linux

package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// trace is the record that strace keeps of a broker's system calls.
type trace struct{ dir string }

// call is one completed system call.
type call struct {
	start  time.Time
	name   string
	args   string // a descriptor shows its file, as in 7</data/0.log> or 9<socket:[123]>
	result int64  // negative for a failure
}

var tracedCall = regexp.MustCompile(`^(\d+)\.(\d{6}) (\w+)\((.*)\) += (-?\d+|0x[0-9a-f]+)`)

// wrapper is the command that runs a broker and records the named calls.
func (tr trace) wrapper(t *testing.T, names ...string) []string {
	return []string{
		installed(t, "strace", "strace"),
		"-ff", "-o", filepath.Join(tr.dir, "thread"), // a file each, so that no line is split in two
		"-ttt", "-y", "-s", "0", "--seccomp-bpf", "-e", "trace=" + strings.Join(names, ","),
	}
}

// calls returns the successful calls recorded so far, of those named.
func (tr trace) calls(t *testing.T, names ...string) calls {
	t.Helper()
	files, err := os.ReadDir(tr.dir)
	if err != nil {
		t.Fatal(err)
	}
	var all calls
	for _, file := range files {
		for line := range strings.Lines(readFile(t, filepath.Join(tr.dir, file.Name()))) {
			// Other lines tell of signals, exits and calls still under way.
			if m := tracedCall.FindStringSubmatch(line); m != nil && slices.Contains(names, m[3]) {
				seconds, micros := number(t, m[1], 10), number(t, m[2], 10)
				all = append(all, call{time.Unix(seconds, micros*1000), m[3], m[4], number(t, m[5], 0)})
			}
		}
	}
	return all.where(func(c call) bool { return c.result >= 0 })
}

type calls []call

func (cs calls) where(keep func(call) bool) calls {
	return slices.DeleteFunc(slices.Clone(cs), func(c call) bool { return !keep(c) })
}

func (cs calls) between(from, to time.Time) calls {
	return cs.where(func(c call) bool { return !c.start.Before(from) && c.start.Before(to) })
}

func (cs calls) mentioning(text string) calls {
	return cs.where(func(c call) bool { return strings.Contains(c.args, text) })
}

// bytes adds up the results, which for the write calls are byte counts.
func (cs calls) bytes() int64 {
	var sum int64
	for _, c := range cs {
		sum += c.result
	}
	return sum
}

// traceeMaps returns the memory map of the process that the strace with this id started.
func traceeMaps(t *testing.T, stracePID int) string {
	t.Helper()
	child := strings.TrimSpace(readFile(t, fmt.Sprintf("/proc/%d/task/%[1]d/children", stracePID)))
	return readFile(t, filepath.Join("/proc", child, "maps"))
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func number(t *testing.T, text string, base int) int64 {
	t.Helper()
	n, err := strconv.ParseInt(text, base, 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}
