package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"millrace/test/rig"
)

// Paths below the project's root.
const (
	resultsPath  = "bench/results.json"
	documentPath = "docs/performance.md"
)

// archive is the results file: the latest run of every case, by suite.
type archive map[string]*savedSuite

type savedSuite struct {
	Setup string      `json:"setup"` // the hardware and method of the latest run, in Markdown
	Cases []savedCase `json:"cases"`
}

type savedCase struct {
	ID      string                 `json:"id"`
	Title   string                 `json:"title"`
	Command string                 `json:"command"`
	Date    string                 `json:"date"`
	Rounds  map[rig.Kind][]figures `json:"rounds"`
	Stopped map[rig.Kind]string    `json:"stopped,omitempty"`
}

// store saves the cases of one run.
type store struct {
	root           string
	suite          *suite
	command, setup string
}

// openStore fails before anything is measured if the results could not be merged.
func openStore(s *suite, command, setup string) (*store, error) {
	root, err := rig.ProjectRoot()
	if err == nil {
		_, err = readArchive(root)
	}
	return &store{root: root, suite: s, command: command, setup: setup}, err
}

func readArchive(root string) (archive, error) {
	all := archive{}
	text, err := os.ReadFile(filepath.Join(root, resultsPath))
	if err == nil {
		err = json.Unmarshal(text, &all)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read %s: %w", resultsPath, err)
	}
	return all, nil
}

// save replaces the whole case, so that its ratios always come from one run.
func (s *store) save(t table) error {
	all, err := readArchive(s.root)
	if err != nil {
		return err
	}
	if all[s.suite.name] == nil {
		all[s.suite.name] = &savedSuite{}
	}
	saved := all[s.suite.name]
	for _, rounds := range t.rounds {
		for _, f := range rounds {
			maps.DeleteFunc(f, func(m measure, v float64) bool { return m == unreported || math.IsNaN(v) || math.IsInf(v, 0) })
		}
	}
	c := savedCase{t.id, t.title, s.command, time.Now().Format(time.DateOnly), t.rounds, t.stopped}
	if i := slices.IndexFunc(saved.Cases, func(old savedCase) bool { return old.ID == c.ID }); i >= 0 {
		saved.Cases[i] = c
	} else {
		saved.Cases = append(saved.Cases, c)
	}
	saved.Setup = s.setup
	slices.SortStableFunc(saved.Cases, func(a, b savedCase) int {
		return slices.Index(s.suite.phases, phase(a.ID)) - slices.Index(s.suite.phases, phase(b.ID))
	})
	text, err := json.MarshalIndent(all, "", " ")
	if err == nil {
		err = replaceFile(filepath.Join(s.root, resultsPath), string(text)+"\n")
	}
	if err != nil {
		return err
	}
	return all.render(s.root)
}

// replaceFile leaves the old contents or the new, wherever it is interrupted.
func replaceFile(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", []byte(text), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func renderSaved() error {
	root, err := rig.ProjectRoot()
	if err != nil {
		return err
	}
	all, err := readArchive(root)
	if err != nil {
		return err
	}
	return all.render(root)
}

// render rewrites the document's region of each suite that has results, and leaves the rest alone.
func (a archive) render(root string) error {
	path := filepath.Join(root, documentPath)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	document := string(text)
	for _, s := range suites {
		if a[s.name] == nil {
			continue
		}
		begin, end := "<!-- begin generated: "+s.name+" -->\n", "<!-- end generated: "+s.name+" -->\n"
		before, rest, _ := strings.Cut(document, begin)
		_, after, found := strings.Cut(rest, end)
		if !found {
			return fmt.Errorf("%s has no region from %q to %q", documentPath, begin, end)
		}
		region, err := a[s.name].render(s, filepath.Dir(path))
		if err != nil {
			return err
		}
		document = before + begin + region + "\n" + end + after
	}
	return replaceFile(path, document)
}

func (saved *savedSuite) render(s *suite, dir string) (string, error) {
	var p page
	var tables []table
	var runs []string
	for _, c := range saved.Cases {
		tables = append(tables, table{id: c.ID, title: c.Title, rounds: c.Rounds, stopped: c.Stopped})
		if run := fmt.Sprintf("`%s` on %s", c.Command, c.Date); !slices.Contains(runs, run) {
			runs = append(runs, run)
		}
	}
	p.line("\nMeasured by %s.", strings.Join(runs, ", and "))
	p.verdicts(s, tables)
	for _, plot := range s.plots {
		if image := plot.draw(tables); image != "" {
			name := "performance/" + plot.name + ".svg"
			if err := replaceFile(filepath.Join(dir, name), image); err != nil {
				return "", err
			}
			p.line("\n![%s](%s)", plot.measure, name)
		}
	}
	p.WriteString("\n" + saved.Setup)
	for _, t := range tables {
		p.results(t)
	}
	return p.String(), nil
}
