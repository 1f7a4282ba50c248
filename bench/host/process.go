// Package host reads what the operating system knows about the machine and its processes, and
// gives the benchmark a precise timer. It compiles everywhere but measures only on Linux.
package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Process is a running process, by its id.
type Process int

// Processes is a set of processes whose costs are read together.
type Processes []Process

// CPUTime is the sum over the set.
func (ps Processes) CPUTime() (sum time.Duration, err error) {
	for _, p := range ps {
		spent, err := p.CPUTime()
		if err != nil {
			return 0, err
		}
		sum += spent
	}
	return sum, nil
}

// CPUDuring runs work, and returns the CPU time that the set spent meanwhile.
func (ps Processes) CPUDuring(work func() error) (time.Duration, error) {
	before, err := ps.CPUTime()
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := ps.CPUTime()
	return after - before, err
}

// DiskReadBytes is how much the set has caused to be read from disks.
func (ps Processes) DiskReadBytes() (sum int64, err error) {
	for _, p := range ps {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", p))
		if err != nil {
			return 0, err
		}
		var bytes int64
		_, rest, _ := strings.Cut(string(text), "read_bytes:")
		if _, err := fmt.Sscan(rest, &bytes); err != nil {
			return 0, fmt.Errorf("read_bytes of process %d: %w", p, err)
		}
		sum += bytes
	}
	return sum, nil
}

// Highest is the largest reading in the set.
func (ps Processes) Highest(read func(Process) (int64, error)) (highest int64, err error) {
	for _, p := range ps {
		value, err := read(p)
		if err != nil {
			return 0, err
		}
		highest = max(highest, value)
	}
	return highest, nil
}

// Self is the calling process.
func Self() Process { return Process(os.Getpid()) }

// ResidentBytes is the memory that the process has in RAM now. Mapped files count; the page cache
// behind files that it only reads or writes does not.
func (p Process) ResidentBytes() (int64, error) { return sizeField(p.path("status"), "VmRSS") }

// AnonymousBytes is the part of ResidentBytes that no file is behind.
func (p Process) AnonymousBytes() (int64, error) { return sizeField(p.path("status"), "RssAnon") }

// PeakResidentBytes is the highest ResidentBytes since the last ResetPeak.
func (p Process) PeakResidentBytes() (int64, error) { return sizeField(p.path("status"), "VmHWM") }

// PeakOwnBytes is PeakResidentBytes less the pages of files that are mapped now, which are page cache.
func (p Process) PeakOwnBytes() (int64, error) {
	mapped, err := sizeField(p.path("status"), "RssFile")
	if err != nil {
		return 0, err
	}
	peak, err := p.PeakResidentBytes()
	return peak - mapped, err
}

// compilers lists the threads of the just-in-time compilers of those processes that are JVMs.
func (ps Processes) compilers() (dirs []string) {
	for _, p := range ps {
		threads, _ := filepath.Glob(p.path("task/*")) // a thread that ends meanwhile is left out
		for _, thread := range threads {
			if name, _ := os.ReadFile(filepath.Join(thread, "comm")); strings.Contains(string(name), " CompilerThre") {
				dirs = append(dirs, thread)
			}
		}
	}
	return dirs
}

// CompilerTime is the CPU time of the JVMs' compilers.
func (ps Processes) CompilerTime() (sum time.Duration) {
	for _, thread := range ps.compilers() {
		nanoseconds, _ := strconv.ParseInt(firstWord(filepath.Join(thread, "schedstat")), 10, 64)
		sum += time.Duration(nanoseconds)
	}
	return sum
}

// NiceCompilers sets the nice value of the JVMs' compilers. It does nothing where it lacks the right.
func (ps Processes) NiceCompilers(nice int) {
	for _, thread := range ps.compilers() {
		if id, err := strconv.Atoi(filepath.Base(thread)); err == nil {
			_ = syscall.Setpriority(syscall.PRIO_PROCESS, id, nice)
		}
	}
}

// ResetPeak lowers the recorded peak to the present resident size.
func (p Process) ResetPeak() error {
	const resetHighWaterMark = "5" // proc_pid_clear_refs(5)
	return os.WriteFile(p.path("clear_refs"), []byte(resetHighWaterMark), 0)
}

// HoldsDeleted reports whether the process still has an unlinked file from below dir open. Such a
// file keeps its pages and blocks until it is closed.
func (p Process) HoldsDeleted(dir string) (bool, error) {
	descriptors, err := os.ReadDir(p.path("fd"))
	if err != nil {
		return false, err
	}
	for _, fd := range descriptors {
		target, err := os.Readlink(filepath.Join(p.path("fd"), fd.Name()))
		if err == nil && strings.HasPrefix(target, dir) && strings.HasSuffix(target, " (deleted)") {
			return true, nil
		}
	}
	return false, nil
}

func (p Process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p, name) }

// field finds the first "name: value" line of a file in /proc.
func field(path, name string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, name)
}

func sizeField(path, name string) (int64, error) {
	value, err := field(path, name)
	if err != nil {
		return 0, err
	}
	kibibytes, err := strconv.ParseInt(strings.TrimSuffix(value, " kB"), 10, 64)
	return kibibytes << 10, err
}
