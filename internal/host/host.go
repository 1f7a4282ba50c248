// Package host judges whether a Linux machine is set up for a broker. It only reads, and only from
// /proc and /sys, so it needs no privileges and waits for no disk.
//
// scripts/tune-host.sh makes the same checks where the binary is not installed, and can apply the
// fixes. A test holds its report to the same text as Report.Lines.
package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Severity is how much a finding matters.
type Severity string

// The severities.
const (
	OK      Severity = "ok"
	Unknown Severity = "unknown" // the value could not be read
	Advice  Severity = "advice"  // it costs speed or headroom
	Serious Severity = "serious" // it can lose records or stop the broker
)

// Finding is the result of one check. Why and Fix are set for Advice and Serious.
type Finding struct {
	Name     string   `json:"name"`
	Dir      string   `json:"dir,omitempty"` // for the checks of a data directory
	Severity Severity `json:"severity"`
	Found    string   `json:"found"`
	Want     string   `json:"want"`
	Why      string   `json:"why,omitempty"`
	Fix      string   `json:"fix,omitempty"`
}

// String gives what was found, and what is wanted if that differs.
func (f Finding) String() string {
	subject := f.Name
	if f.Dir != "" {
		subject += " of " + f.Dir
	}
	switch f.Severity {
	case OK:
		return subject + ": " + f.Found
	case Unknown:
		return subject + ": cannot be read, want " + f.Want
	default:
		return subject + ": " + f.Found + ", want " + f.Want
	}
}

// judged completes a finding whose Why and Fix are written for the bad case.
func (f Finding) judged(good, serious bool) Finding {
	switch {
	case f.Found == "":
		f.Severity, f.Why, f.Fix = Unknown, "", ""
	case good:
		f.Severity, f.Why, f.Fix = OK, "", ""
	case serious:
		f.Severity = Serious
	default:
		f.Severity = Advice
	}
	return f
}

// Report is findings in a fixed order.
type Report []Finding

// Inspect checks the machine whose /proc and /sys are under root, and the file systems that hold
// the data directories, which need not exist yet. The limits checked are the caller's own.
func Inspect(root string, dataDirs ...string) (Report, error) {
	root, err := resolve(root)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(filepath.Join(root, "proc/sys")); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("there is no %s; only Linux hosts can be checked", filepath.Join(root, "proc/sys"))
	}
	m := machine{root}
	var report Report
	for _, s := range sysctls {
		report = append(report, m.checkSysctl(s))
	}
	report = append(report, m.checkOpenFiles(), m.checkLockedMemory(), m.checkHugePages())
	for _, dir := range dataDirs {
		findings, err := m.checkDataDir(dir)
		if err != nil {
			return nil, err
		}
		report = append(report, findings...)
	}
	return report, nil
}

// With picks the findings of one severity.
func (r Report) With(severity Severity) Report {
	var picked Report
	for _, f := range r {
		if f.Severity == severity {
			picked = append(picked, f)
		}
	}
	return picked
}

// Lines is the report for people.
func (r Report) Lines() []string {
	var lines []string
	for _, f := range r {
		lines = append(lines, fmt.Sprintf("%-8s %s", f.Severity, f))
		if f.Fix != "" {
			lines = append(lines, "         "+f.Why, "         Fix: "+f.Fix)
		}
	}
	return append(lines, "", fmt.Sprintf("%d serious, %d advice, %d ok, %d unknown",
		len(r.With(Serious)), len(r.With(Advice)), len(r.With(OK)), len(r.With(Unknown))))
}

type machine struct{ root string }

// read is empty for a file that cannot be read. The path is not cleaned, since in /sys a ".."
// follows a symbolic link.
func (m machine) read(path string) string {
	content, _ := os.ReadFile(m.root + "/" + path)
	return strings.TrimSpace(string(content))
}

// row is the words that follow the prefix on the first line that has it.
func (m machine) row(path, prefix string) []string {
	for line := range strings.Lines(m.read(path)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.Fields(rest)
		}
	}
	return nil
}

// number reads one of the words. What is unlimited or too large for arithmetic counts as huge.
func number(words []string, i int) (n int64, ok bool) {
	const huge, digits = 1e16, 16
	switch {
	case i >= len(words):
		return 0, false
	case words[i] == "unlimited":
		return huge, true
	case strings.Trim(words[i], "0123456789") != "":
		return 0, false
	case len(words[i]) > digits:
		return huge, true
	}
	n, err := strconv.ParseInt(words[i], 10, 64)
	return n, err == nil
}

// resolve makes a path absolute, and follows the symbolic links in the part of it that exists.
func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	for head, tail := path, ""; head != "/"; head, tail = filepath.Dir(head), filepath.Join(filepath.Base(head), tail) {
		if target, err := filepath.EvalSymlinks(head); err == nil {
			return filepath.Join(target, tail), nil
		}
	}
	return path, nil
}
