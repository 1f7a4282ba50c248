package main

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/cmdline"
)

// eachCommand visits every command that help shows, with the words that call it.
func eachCommand(commands []*cli.Command, path []string, visit func(path []string, command *cli.Command)) {
	for _, command := range commands {
		if !command.Hidden {
			path := append(slices.Clone(path), command.Name)
			visit(path, command)
			eachCommand(command.Subcommands, path, visit)
		}
	}
}

var (
	shellWord  = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|[^\s'"|&;<>()])+|[|&;()]|[<>]`)
	redirected = regexp.MustCompile(`\s[12]>`)
)

// callsIn returns the arguments of each call of millrace in a line of shell.
func callsIn(line string) [][]string {
	var calls [][]string
	beginning, inCall := true, false
	for _, word := range shellWord.FindAllString(redirected.ReplaceAllString(line, " >"), -1) {
		switch {
		case word[0] == '#':
			return calls
		case strings.ContainsAny(word[:1], "|&;()<>"):
			beginning, inCall = word != "<" && word != ">", false
		case inCall:
			calls[len(calls)-1] = append(calls[len(calls)-1], strings.NewReplacer(`'`, "", `"`, "").Replace(word))
		case beginning && (word == "millrace" || word == "bin/millrace"):
			calls, inCall = append(calls, nil), true
		case word != "sudo" && !strings.Contains(word, "="):
			beginning = false
		}
	}
	return calls
}

// parseOnly takes a call through the real parser, and stops short of its action.
func parseOnly(args []string) error {
	app := newApp()
	app.Writer = io.Discard
	eachCommand(app.Commands, nil, func(_ []string, command *cli.Command) {
		command.Action = func(*cli.Context) error { return nil }
	})
	return run(app, args)
}

func TestAWrongExampleIsNoticed(t *testing.T) {
	for _, line := range []string{
		"millrace topic lst", "echo 'a|b' | A=1 millrace produce t --kee k", "source <(millrace topic list extra)",
		"millrace consume t --count > out",
	} {
		if calls := callsIn(line); len(calls) != 1 || parseOnly(calls[0]) == nil {
			t.Errorf("%s: the calls %q pass", line, calls)
		}
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	check := func(path []string, description string) {
		_, lines, _ := strings.Cut(description, "Examples:\n")
		shown := false
		for line := range strings.Lines(lines) {
			for _, call := range callsIn(line) {
				shown = shown || len(call) >= len(path) && slices.Equal(call[:len(path)], path)
				if err := parseOnly(call); err != nil {
					t.Errorf("%s: %v", strings.TrimSpace(line), err)
				}
			}
		}
		if !shown {
			t.Errorf("the help of %q has no example of it", path)
		}
	}
	app := newApp()
	check(nil, app.Description)
	eachCommand(app.Commands, nil, func(path []string, command *cli.Command) { check(path, command.Description) })
}

func TestWhateverListsOrDescribesHasJSON(t *testing.T) {
	eachCommand(newApp().Commands, nil, func(path []string, command *cli.Command) {
		if slices.Contains([]string{"list", "describe", "status", "settings", "dump", "verify"}, command.Name) &&
			!cmdline.HasFlag(command, "json") {
			t.Errorf("%q has no --json", path)
		}
	})
}

var shellBlock = regexp.MustCompile("(?ms)^ *```(sh|bash|console)\n(.*?)^ *```")

// This covers the blocks that test/manual cannot run, too.
func TestTheManualsCommandsParse(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found no pages (%v)", err)
	}
	nested, err := filepath.Glob("../../docs/*/*.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range append(append(pages, nested...), "../../README.md") {
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range shellBlock.FindAllStringSubmatch(string(page), -1) {
			for line := range strings.Lines(strings.ReplaceAll(block[2], "\\\n", " ")) {
				line, typed := strings.CutPrefix(line, "$ ")
				if block[1] == "console" && !typed {
					continue
				}
				for _, call := range callsIn(line) {
					// A function passes on flags that cannot be seen here.
					if slices.Contains(call, "$@") {
						continue
					}
					if err := parseOnly(call); err != nil {
						t.Errorf("%s: %s: %v", filepath.Base(path), strings.TrimSpace(line), err)
					}
				}
			}
		}
	}
}
