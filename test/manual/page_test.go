package manual

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const runMarker = "<!-- test/manual runs this page. -->"

// A step is one command of a console block, a whole sh block, or a setup comment.
type step struct {
	line    int
	script  string
	needs   []string // programs without which the step is left out
	shown   bool     // the page shows what it prints
	output  []string
	mayFail bool
}

var (
	directive  = regexp.MustCompile(`^\s*<!-- (not run|needs|setup|file): (.+) -->$`)
	pageNeeds  = regexp.MustCompile(`<!-- page needs: (.+) -->`)
	shellBlock = regexp.MustCompile("(?m)^ *```(sh|bash|shell|console)$")
	address    = regexp.MustCompile(`([\w.-]+):9\d{3}\b`)
	// The first would change the host, and the second takes a range of ports, which cannot be moved one by one.
	unrunnable = regexp.MustCompile(`\bsudo\b|\bmillrace dev\b`)
)

func parsePage(page string) ([]step, error) {
	var steps []step
	lines := strings.Split(page, "\n")
	for i := 0; i < len(lines); i++ {
		if d := directive.FindStringSubmatch(lines[i]); d != nil && d[1] == "setup" {
			steps = append(steps, step{line: i + 1, script: d[2]})
		}
		indent, language, opens := strings.Cut(lines[i], "```")
		if !opens || strings.TrimSpace(indent) != "" {
			continue
		}
		d, first := directive.FindStringSubmatch(lines[max(i-1, 0)]), i+2
		var body []string
		for i++; i < len(lines) && lines[i] != indent+"```"; i++ {
			body = append(body, strings.TrimPrefix(lines[i], indent))
		}
		if i == len(lines) {
			return nil, fmt.Errorf("line %d: the block does not end", first-1)
		}
		if d != nil && d[1] == "not run" {
			continue
		}
		if d != nil && d[1] == "file" {
			language, body = "sh", slices.Concat([]string{"cat >" + d[2] + " <<'END_OF_FILE'"}, body, []string{"END_OF_FILE"})
		}
		block, err := parseBlock(language, body, first)
		if err != nil {
			return nil, err
		}
		for _, s := range block {
			if d != nil && d[1] == "needs" {
				s.needs = strings.Fields(d[2])
			}
			steps = append(steps, s)
		}
	}
	for _, s := range steps {
		if found := forbidden(s.script); found != "" {
			return nil, fmt.Errorf("line %d: %s cannot be used here; put <!-- not run: REASON --> before the block", s.line, found)
		}
	}
	return steps, nil
}

// forbidden returns the part of a script that would change the host or leave loopback, if there is one.
func forbidden(script string) string {
	for _, a := range address.FindAllStringSubmatch(script, -1) {
		if a[1] != "localhost" && a[1] != "127.0.0.1" {
			return a[0]
		}
	}
	return unrunnable.FindString(script)
}

func parseBlock(language string, body []string, first int) ([]step, error) {
	switch language {
	case "sh", "bash", "shell":
		return []step{{line: first, script: strings.Join(body, "\n")}}, nil
	case "console":
		return parseConsole(body, first)
	case "":
		return nil, fmt.Errorf("line %d: name the block's language, such as sh, console or text", first-1)
	}
	return nil, nil
}

func parseConsole(body []string, first int) ([]step, error) {
	var steps []step
	for i, line := range body {
		command, typed := strings.CutPrefix(line, "$ ")
		if len(steps) > 0 {
			last := &steps[len(steps)-1]
			if strings.HasSuffix(last.script, `\`) || strings.HasSuffix(last.script, "|") {
				last.script += "\n" + line
				continue
			}
			if !typed {
				last.output = append(last.output, line)
				continue
			}
			last.mayFail = command == "echo $?"
		}
		if !typed {
			return nil, fmt.Errorf("line %d: a console block must begin with a command, after \"$ \"", first)
		}
		// What a background command prints comes at no fixed time.
		steps = append(steps, step{line: first + i, script: command, shown: !strings.HasSuffix(command, "&")})
	}
	return steps, nil
}

// shows reports whether a page's lines stand for the output.
func shows(lines []string, output string) bool {
	squeeze := func(line string) string { return strings.Join(strings.Fields(line), " ") }
	var pattern, got strings.Builder
	for _, line := range lines {
		line = squeeze(line)
		if line == "..." {
			pattern.WriteString(`(?:.*\n)*`)
		} else {
			pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(line), `\.\.\.`, ".*") + `\n`)
		}
	}
	for line := range strings.Lines(output) {
		got.WriteString(squeeze(line) + "\n")
	}
	return regexp.MustCompile(`\A` + pattern.String() + `\z`).MatchString(got.String())
}
