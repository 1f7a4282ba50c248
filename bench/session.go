package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"millrace/test/rig"
)

// session is one invocation of the benchmark.
type session struct {
	options  *options
	dir      string // holds every broker's data
	progress io.Writer
	began    time.Time
}

// measure returns one table for each case, and one for start-up.
func (s *session) measure(ctx context.Context) ([]table, error) {
	o := s.options
	var tables []table
	if o.runs(phaseProduce) || o.runs(phaseFetch) || o.runs(phaseLatency) {
		var err error
		if tables, err = s.loadCases(ctx); err != nil {
			return nil, err
		}
	}
	if !o.runs(phaseStartup) {
		return tables, nil
	}
	startup, err := s.interleave("Start-up and rest", func(kind rig.Kind) (figures, error) {
		fresh, err := prepareSubject(o, kind, s.dir)
		if err != nil {
			return nil, err
		}
		f, err := measureStartup(ctx, o, fresh)
		return f, errors.Join(fresh.explain(err), fresh.discard())
	})
	return append(tables, startup), err
}

// loadCases keeps each broker up throughout, so that it stays warm. The one not in use idles.
func (s *session) loadCases(ctx context.Context) (tables []table, err error) {
	o := s.options
	subjects := map[rig.Kind]*subject{}
	for _, kind := range o.brokers {
		var sub *subject
		if sub, err = prepareSubject(o, kind, s.dir); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, sub.discard()) }()
		if err := sub.broker.Run(); err != nil {
			return nil, err
		}
		s.say("%s is process %d on %s; warming it", kind, sub.broker.PID(), sub.broker.Addr)
		if err := warmCompiler(ctx, o, sub); err != nil {
			return nil, sub.explain(err)
		}
		subjects[kind] = sub
	}
	for _, batchBytes := range o.batchBytes {
		title := fmt.Sprintf("%v records, %v batches, %d partitions", o.recordBytes, batchBytes, o.partitions)
		t, err := s.interleave(title, func(kind rig.Kind) (figures, error) {
			f, err := measureLoad(ctx, o, subjects[kind], batchBytes)
			return f, subjects[kind].explain(err)
		})
		if err != nil {
			return nil, err
		}
		tables = append(tables, t)
	}
	return tables, nil
}

// interleave gives each broker a turn in every round, and reverses the order between rounds, so
// that neither a drift in the machine's speed nor going first favours one of them.
func (s *session) interleave(title string, turn func(rig.Kind) (figures, error)) (table, error) {
	t := table{title: title, rounds: map[rig.Kind][]figures{}}
	order := slices.Clone(s.options.brokers)
	for round := -s.options.warmUpRounds; round < s.options.rounds; round++ {
		label := "warm-up"
		if round >= 0 {
			label = fmt.Sprintf("round %d of %d", round+1, s.options.rounds)
		}
		for _, kind := range order {
			s.say("%s: %s, %s", title, label, kind)
			f, err := turn(kind)
			if err != nil {
				return t, err
			}
			if round >= 0 {
				t.rounds[kind] = append(t.rounds[kind], f)
			}
		}
		slices.Reverse(order)
	}
	return t, nil
}

func (s *session) say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.progress, "%4.0fs  %s\n", time.Since(s.began).Seconds(), fmt.Sprintf(format, args...))
}
