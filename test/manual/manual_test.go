package manual

import (
	"fmt"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

// root is the top of the repository.
const root = "../.."

func TestPages(t *testing.T) {
	// The pages mostly wait for brokers, so all run at once. t.Parallel would allow only one for each core.
	var pages sync.WaitGroup
	for _, name := range repositoryFiles(t) {
		if !strings.HasPrefix(name, "docs/") || path.Ext(name) != ".md" {
			continue
		}
		page := string(read(t, name))
		switch {
		case strings.Contains(page, runMarker):
			pages.Go(func() { t.Run(path.Base(name), func(t *testing.T) { check(t, follow(t, page)) }) })
		case mustRun(name) && shellBlock.MatchString(page):
			t.Errorf("%s has commands, and lacks the line %s", name, runMarker)
		}
	}
	pages.Wait()
}

// mustRun reports whether a page's commands have to be tested.
func mustRun(name string) bool {
	return path.Dir(name) == "docs/guide" ||
		slices.Contains([]string{"docs/getting-started.md", "docs/install.md", "docs/reference/command-line.md"}, name)
}

func isMissing(program string) bool {
	_, err := exec.LookPath(program)
	return err != nil
}

// follow does what a page says, up to the first step that turns out otherwise.
func follow(t *testing.T, page string) error {
	steps, err := parsePage(page)
	if err != nil {
		return err
	}
	if needs := pageNeeds.FindStringSubmatch(page); needs != nil && slices.ContainsFunc(strings.Fields(needs[1]), isMissing) {
		t.Skipf("the page needs %s", needs[1])
	}
	terminal := newShell(t)
	for _, s := range steps {
		if slices.ContainsFunc(s.needs, isMissing) {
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
		"<!-- file: f -->\n~text\n$a\n~\n~console\n$ cat f\n~":     "something else:\n$ cat f\n$a",
		"1. A step\n\n   <!-- setup: false -->":                    "line 3 failed",
	} {
		if err := follow(t, strings.ReplaceAll(page, "~", "```")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", page, err, want)
		}
	}
	if _, err := parsePage("```sh\nsudo true\n```"); err == nil {
		t.Error("a block with sudo would be run")
	}
	if _, err := parsePage("```sh\nmillrace topic list -b host1:9092\n```"); err == nil {
		t.Error("a block that calls another host would be run")
	}
}
