package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Cgroups makes memory control groups below the caller's own.
type Cgroups struct {
	dir       string
	limitFile string
	undo      []func() error
}

// Cgroup caps the memory, page cache included, of the processes in it.
type Cgroup struct{ dir, limitFile string }

// OpenCgroups finds the caller's group, in version 1 if that has the memory controller.
func OpenCgroups() (*Cgroups, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	c := &Cgroups{dir: "/sys/fs/cgroup", limitFile: "memory.max"}
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		if _, group, found := strings.Cut(line, ":memory:"); found {
			return &Cgroups{dir: filepath.Join("/sys/fs/cgroup/memory", group), limitFile: "memory.limit_in_bytes"}, nil
		}
		if group, found := strings.CutPrefix(line, "0::"); found {
			c.dir = filepath.Join(c.dir, group)
		}
	}
	if err := c.delegate(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// delegate gives the children of a version 2 group the memory controller. Only a group with no
// process may do that, so the caller moves to a child until Close.
func (c *Cgroups) delegate() error {
	const control, members = "cgroup.subtree_control", "cgroup.procs"
	enabled, err := os.ReadFile(filepath.Join(c.dir, control))
	if err != nil || slices.Contains(strings.Fields(string(enabled)), "memory") {
		return err
	}
	self := strconv.Itoa(os.Getpid())
	leaf, err := c.New()
	if err == nil {
		err = set(leaf.dir, members, self)
	}
	if err != nil {
		return err
	}
	c.undo = append(c.undo, func() error { return set(c.dir, members, self) })
	if err := set(c.dir, control, "+memory"); err != nil {
		return err
	}
	c.undo = append(c.undo, func() error { return set(c.dir, control, "-memory") })
	return nil
}

func set(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// New makes a group with no limit.
func (c *Cgroups) New() (Cgroup, error) {
	dir, err := os.MkdirTemp(c.dir, "millrace-bench-")
	if err == nil {
		c.undo = append(c.undo, func() error { return os.Remove(dir) })
	}
	return Cgroup{dir, c.limitFile}, err
}

// Close removes the groups, whose processes must have exited.
func (c *Cgroups) Close() (err error) {
	for _, undo := range slices.Backward(c.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// Limit sets the cap.
func (g Cgroup) Limit(bytes int64) error { return set(g.dir, g.limitFile, fmt.Sprint(bytes)) }

// Wrapper is a command that runs the rest of its arguments in the group.
func (g Cgroup) Wrapper() []string {
	return []string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(g.dir, "cgroup.procs")}
}

// Resident is the memory in the group that the kernel cannot take back: all but the page cache.
func (g Cgroup) Resident() (int64, error) {
	usage, cache := "memory.current", "file"
	if g.limitFile != "memory.max" {
		usage, cache = "memory.usage_in_bytes", "cache"
	}
	text, err := os.ReadFile(filepath.Join(g.dir, usage))
	if err != nil {
		return 0, err
	}
	total, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return 0, err
	}
	if text, err = os.ReadFile(filepath.Join(g.dir, "memory.stat")); err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if value, found := strings.CutPrefix(line, cache+" "); found {
			cached, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return total - cached, err
		}
	}
	return 0, fmt.Errorf("memory.stat in %s has no %s", g.dir, cache)
}
