package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"millrace/test/rig"
)

// session is one invocation of the benchmark.
type session struct {
	options  *options
	dir      string // holds every broker's data
	progress io.Writer
	began    time.Time
	tables   []table // one for each case measured so far

	save        func(table) error // nil if the run is not saved
	interrupted func() error
}

// runningSubjects is one subject of each kind.
type runningSubjects map[rig.Kind]*subject

// kindsOf lists the brokers among a map's keys, and the variants, each in the report's order.
func kindsOf[V any](all map[rig.Kind]V) (brokers, variants []rig.Kind) {
	for _, kind := range allContenders {
		if _, ok := all[kind]; ok {
			brokers = append(brokers, kind)
		}
	}
	return brokers, slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(kind rig.Kind) bool { return slices.Contains(brokers, kind) })
}

// withSubjects starts a subject of each kind, passes each to prime, and keeps them up throughout
// run, so that they stay warm. The one not in use idles.
func (s *session) withSubjects(kinds []rig.Kind, prime func(*subject) error, run func(runningSubjects) error, adjust ...adjustment) (err error) {
	subjects := runningSubjects{}
	for _, kind := range kinds {
		var sub *subject
		if sub, err = prepareSubject(s.options, kind, s.dir, adjust...); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, sub.discard()) }()
		if err := sub.Run(); err != nil {
			return err
		}
		s.say("%s runs as %v on %v; priming it", kind, sub.processes(), sub.Seeds())
		if err := prime(sub); err != nil {
			return sub.explain(err)
		}
		subjects[kind] = sub
	}
	return run(subjects)
}

// compare measures one case on running subjects.
func (s *session) compare(title string, subjects runningSubjects, warmUps int, turn func(*subject) (figures, error)) error {
	brokers, variants := kindsOf(subjects)
	return s.interleave(title, append(brokers, variants...), warmUps, func(kind rig.Kind) (figures, error) {
		f, err := turn(subjects[kind])
		return f, subjects[kind].explain(err)
	})
}

// compareBatchSizes measures one case for each batch size.
func (s *session) compareBatchSizes(subjects runningSubjects, turn func(*subject, byteSize) (figures, error)) error {
	o := s.options
	for _, batchBytes := range o.batchBytes {
		title := fmt.Sprintf("%v records, %v batches, %d partitions", o.recordBytes, batchBytes, o.partitions)
		err := s.compare(title, subjects, o.warmUpRounds, func(sub *subject) (figures, error) { return turn(sub, batchBytes) })
		if err != nil {
			return err
		}
	}
	return nil
}

// interleave measures one case and adds its table.
func (s *session) interleave(title string, kinds []rig.Kind, warmUps int, turn func(rig.Kind) (figures, error)) error {
	t := newTable(title, title)
	if err := s.takeTurns(t, kinds, warmUps, turn); err != nil {
		return err
	}
	return s.add(t)
}

func (s *session) add(t table) error {
	s.tables = append(s.tables, t)
	if s.save == nil {
		return nil
	}
	return s.save(t)
}

// takeTurns gives each broker a turn in every round, and reverses the order between rounds, so that
// neither a drift in the machine's speed nor going first favours one of them. A peer that fails
// drops out, and the table says why.
func (s *session) takeTurns(t table, kinds []rig.Kind, warmUps int, turn func(rig.Kind) (figures, error)) error {
	order := slices.Clone(kinds)
	for round := -warmUps; round < s.options.rounds; round++ {
		label := "warm-up"
		if round >= 0 {
			label = fmt.Sprintf("round %d of %d", round+1, s.options.rounds)
		}
		for _, kind := range order {
			if t.stopped[kind] != "" {
				continue
			}
			s.say("%s: %s, %s", t.id, label, kind)
			f, err := turn(kind)
			if err != nil {
				if err := s.excuse(t, kind, err); err != nil {
					return err
				}
			} else if round >= 0 {
				t.rounds[kind] = append(t.rounds[kind], f)
			}
		}
		slices.Reverse(order)
	}
	return nil
}

// excuse notes what stopped a peer. It hands back a failure of Millrace's, and an interruption.
func (s *session) excuse(t table, kind rig.Kind, err error) error {
	if !slices.Contains(peers, kind) && kind != bare && kind != flushingKafka || s.interrupted != nil && s.interrupted() != nil {
		return err
	}
	s.say("%s: %s drops out: %v", t.id, kind, err)
	reason, _, _ := strings.Cut(err.Error(), "\n")
	t.stopped[kind] = strings.ReplaceAll(reason, s.dir, "")
	return nil
}

func (s *session) say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.progress, "%4.0fs  %s\n", time.Since(s.began).Seconds(), fmt.Sprintf(format, args...))
}
