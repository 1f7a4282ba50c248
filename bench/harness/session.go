package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"millrace/bench/report"
	"millrace/test/rig"
)

// Session is one invocation of the benchmark.
type Session struct {
	Options  *Options
	Dir      string // holds every broker's data
	Progress io.Writer
	Began    time.Time
	Tables   []report.Table           // one for each case measured so far
	Save     func(report.Table) error // nil if the run is not saved
}

// Subjects holds a running subject of each kind.
type Subjects map[rig.Kind]*Subject

// WithSubjects starts a subject of each kind, passes each to prime, and keeps them all up throughout run, so that they stay warm.
func (s *Session) WithSubjects(
	kinds []rig.Kind, nodes int, prime func(*Subject) error, run func(Subjects) error, adjust ...Adjustment,
) (err error) {
	subjects := Subjects{}
	for _, kind := range kinds {
		var sub *Subject
		if sub, err = s.Prepare(kind, nodes, adjust...); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, sub.Discard()) }()
		if err := sub.Run(); err != nil {
			return err
		}
		s.Say("%s runs as %v on %v; priming it", kind, sub.Processes(), sub.Seeds())
		if err := prime(sub); err != nil {
			return sub.Explain(err)
		}
		subjects[kind] = sub
	}
	return run(subjects)
}

// Compare measures one case on running subjects, and adds its table.
func (s *Session) Compare(
	ctx context.Context, title string, subjects Subjects, warmUps int, round func(*Subject) (report.Figures, error),
) error {
	brokers, variants := report.KindsOf(subjects)
	t := report.NewTable(title, title)
	err := s.TakeTurns(ctx, t, append(brokers, variants...), warmUps, func(kind rig.Kind) (report.Figures, error) {
		f, err := round(subjects[kind])
		return f, subjects[kind].Explain(err)
	})
	if err != nil {
		return err
	}
	return s.Add(t)
}

// Add takes a finished case into the report, and saves it.
func (s *Session) Add(t report.Table) error {
	s.Tables = append(s.Tables, t)
	if s.Save == nil {
		return nil
	}
	return s.Save(t)
}

// TakeTurns fills a table, with a turn for each broker in every round. It reverses the order between rounds, so that
// neither a drift in the machine's speed nor going first favours one of them.
func (s *Session) TakeTurns(
	ctx context.Context, t report.Table, kinds []rig.Kind, warmUps int, turn func(rig.Kind) (report.Figures, error),
) error {
	order := slices.Clone(kinds)
	for round := -warmUps; round < s.Options.Rounds; round++ {
		label := "warm-up"
		if round >= 0 {
			label = fmt.Sprintf("round %d of %d", round+1, s.Options.Rounds)
		}
		for _, kind := range order {
			if t.Stopped[kind] != "" {
				continue
			}
			s.Say("%s: %s, %s", t.ID, label, kind)
			f, err := turn(kind)
			if err != nil {
				if err := s.DropOut(ctx, t, kind, err); err != nil {
					return err
				}
			} else if round >= 0 {
				t.Rounds[kind] = append(t.Rounds[kind], f)
			}
		}
		slices.Reverse(order)
	}
	return nil
}

// DropOut takes a peer that has failed out of a case, and notes why in the table. It returns the error instead
// if the failure is Millrace's, or if ctx has ended.
func (s *Session) DropOut(ctx context.Context, t report.Table, kind rig.Kind, err error) error {
	if isMillrace(kind) || ctx.Err() != nil {
		return err
	}
	s.Say("%s: %s drops out: %v", t.ID, kind, err)
	reason, _, _ := strings.Cut(err.Error(), "\n")
	t.Stopped[kind] = strings.ReplaceAll(reason, s.Dir, "")
	return nil
}

func isMillrace(kind rig.Kind) bool {
	return kind == rig.Millrace || kind == report.Baseline || report.Names[kind] == ""
}

// Say reports progress.
func (s *Session) Say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.Progress, "%4.0fs  %s\n", time.Since(s.Began).Seconds(), fmt.Sprintf(format, args...))
}
