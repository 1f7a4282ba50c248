package report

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
)

// The files in a Store's directory. The plots go to plotDir.
const (
	ResultsFile  = "results.json"
	DocumentFile = "RESULTS.md"
	plotDir      = "plots"
)

// Store is a directory that holds the latest run of every case, and the document drawn from them.
type Store struct {
	dir    string
	suites map[string]*savedSuite
}

type savedSuite struct {
	Setup string  `json:"setup"` // the hardware and software of the latest run, in Markdown
	Cases []Table `json:"cases"`
}

// OpenStore reads the results that dir has, if any.
func OpenStore(dir string) (*Store, error) {
	s := &Store{dir, map[string]*savedSuite{}}
	text, err := os.ReadFile(filepath.Join(dir, ResultsFile))
	if err == nil {
		err = json.Unmarshal(text, &s.suites)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read %s: %w", ResultsFile, err)
	}
	return s, nil
}

// Save stores a case and redraws its suite. It replaces the whole case, so that a ratio's figures always come from one run.
// The suite's cases are kept in the order of their ids in order.
func (s *Store) Save(l Layout, order []string, setup string, t Table) error {
	for _, rounds := range t.Rounds {
		for _, f := range rounds {
			maps.DeleteFunc(f, func(m Measure, v float64) bool { return m == Unreported || math.IsNaN(v) || math.IsInf(v, 0) })
		}
	}
	t.Date = time.Now().Format(time.DateOnly)
	if s.suites[l.Name] == nil {
		s.suites[l.Name] = &savedSuite{}
	}
	saved := s.suites[l.Name]
	saved.Setup = setup
	if i := slices.IndexFunc(saved.Cases, func(old Table) bool { return old.ID == t.ID }); i >= 0 {
		saved.Cases[i] = t
	} else {
		saved.Cases = append(saved.Cases, t)
	}
	slices.SortStableFunc(saved.Cases, func(a, b Table) int { return slices.Index(order, a.ID) - slices.Index(order, b.ID) })
	text, err := json.MarshalIndent(s.suites, "", " ")
	if err != nil {
		return err
	}
	if err := s.replace(ResultsFile, string(text)+"\n"); err != nil {
		return err
	}
	return s.Render(l)
}

// Render rewrites the suite's plots and its region of the document. A suite with no saved results keeps its region as it is.
func (s *Store) Render(l Layout) error {
	text, err := os.ReadFile(filepath.Join(s.dir, DocumentFile))
	if err != nil {
		return err
	}
	begin, end := "<!-- begin generated: "+l.Name+" -->\n", "<!-- end generated: "+l.Name+" -->\n"
	before, rest, _ := strings.Cut(string(text), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s has no region from %q to %q", DocumentFile, begin, end)
	}
	saved := s.suites[l.Name]
	if saved == nil {
		return nil
	}
	var runs []string
	for _, t := range saved.Cases {
		if run := fmt.Sprintf("`%s` on %s", t.Command, t.Date); !slices.Contains(runs, run) {
			runs = append(runs, run)
		}
	}
	var p Page
	p.Line("\nMeasured by %s.", strings.Join(runs, ", and "))
	p.Targets(l, saved.Cases)
	for _, plot := range l.Plots {
		if image := plot.draw(saved.Cases); image != "" {
			name := plotDir + "/" + plot.Name + ".svg"
			if err := s.replace(name, image); err != nil {
				return err
			}
			p.Line("\n![%s](%s)", plot.Measure, name)
		}
	}
	p.WriteString("\n" + saved.Setup)
	for _, t := range saved.Cases {
		p.Results(t, l.Rows)
	}
	return s.replace(DocumentFile, before+begin+p.String()+"\n"+end+after)
}

// replace leaves a file's old contents or its new ones, wherever it is interrupted.
func (s *Store) replace(name, text string) error {
	path := filepath.Join(s.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", []byte(text), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
