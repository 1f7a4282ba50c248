package manual

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestPages(t *testing.T) {
	paths, err := filepath.Glob("../../docs/*.md")
	check(t, err)
	nested, err := filepath.Glob("../../docs/*/*.md")
	check(t, err)
	paths = append(paths, nested...)
	var run []string
	for _, path := range paths {
		page, err := os.ReadFile(path)
		check(t, err)
		if !strings.Contains(string(page), runMarker) {
			continue
		}
		run = append(run, filepath.Base(path))
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			check(t, follow(t, string(page)))
		})
	}
	for _, page := range []string{"getting-started.md", "operations.md", "command-line.md"} {
		if !slices.Contains(run, page) {
			t.Errorf("%s lacks the line %s", page, runMarker)
		}
	}
}

// follow does what a page says, up to the first step that turns out otherwise.
func follow(t *testing.T, page string) error {
	steps, err := parsePage(page)
	if err != nil {
		return err
	}
	terminal := newShell(t)
	for _, s := range steps {
		if slices.ContainsFunc(s.needs, func(program string) bool { _, err := exec.LookPath(program); return err != nil }) {
			t.Logf("line %d is left out, since it needs %s", s.line, s.needs)
			continue
		}
		output, failed, err := terminal.run(s.script)
		switch {
		case err != nil:
			return fmt.Errorf("line %d did not end (%w):\n$ %s\n%s", s.line, err, s.script, output)
		case failed && !s.mayFail:
			return fmt.Errorf("line %d failed:\n$ %s\n%s", s.line, s.script, output)
		case s.shown && !shows(s.output, output):
			return fmt.Errorf("line %d printed something else:\n$ %s\n%s", s.line, s.script, output)
		}
	}
	return nil
}

func TestAWrongPageFails(t *testing.T) {
	for page, want := range map[string]string{
		"~sh\nfalse\ntrue\n~":                       "line 2 failed",
		"~sh\nfalse | cat\n~":                       "line 2 failed",
		"~sh\ntrue\n~\n~sh\nif\n~":                  "line 5 failed",
		"~sh\nfalse && true\n~":                     "line 2 failed",
		"<!-- setup: false -->":                     "line 1 failed",
		"~console\n$ false\n~":                      "line 2 failed",
		"~console\n$ echo a\nb\n~":                  "line 2 printed something else",
		"~console\n$ echo a >&2\n~":                 "line 2 printed something else",
		"~console\n$ (exit 3)\n$ echo $?\n1\n~":     "line 3 printed something else",
		"~console\n$ printf 'a b\\nc\\n'\na ...\n~": "line 2 printed something else",
		"~console\nstray\n~":                        "must begin with a command",
		"~\ntrue\n~":                                "name the block's language",
		"~sh\ntrue":                                 "does not end",
		"<!-- not run: a reason -->\n~sh\nfalse\n~\n~sh\nfalse\n~": "line 6 failed",
	} {
		if err := follow(t, strings.ReplaceAll(page, "~", "```")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", page, err, want)
		}
	}
	if _, err := parsePage("```sh\nsudo true\n```"); err == nil {
		t.Error("a block with sudo would be run")
	}
}
