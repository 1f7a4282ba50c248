package harness

import (
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"millrace/bench/report"
	"millrace/test/rig"
)

func TestTurnsAlternateAndWarmUpsAreDiscarded(t *testing.T) {
	s, measured := Session{Options: &Options{Rounds: 2}, Progress: io.Discard}, report.NewTable("Case", "Case")
	var turns []rig.Kind
	err := s.TakeTurns(t.Context(), measured, MillraceAndKafka, 1, func(kind rig.Kind) (report.Figures, error) {
		turns = append(turns, kind)
		return report.Figures{CatchUp: float64(len(turns))}, nil
	})
	if want := []rig.Kind{rig.Millrace, rig.Kafka, rig.Kafka, rig.Millrace, rig.Millrace, rig.Kafka}; err != nil || !slices.Equal(turns, want) {
		t.Fatalf("the turns were %v: %v", turns, err)
	}
	want := map[rig.Kind][]report.Figures{
		rig.Millrace: {{CatchUp: 4}, {CatchUp: 5}},
		rig.Kafka:    {{CatchUp: 3}, {CatchUp: 6}},
	}
	if diff := cmp.Diff(want, measured.Rounds); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestOnlyAPeerMayDropOut(t *testing.T) {
	for _, failing := range MillraceAndKafka {
		s, measured := Session{Options: &Options{Rounds: 3}, Progress: io.Discard}, report.NewTable("Case", "Case")
		err := s.TakeTurns(t.Context(), measured, MillraceAndKafka, 0, func(kind rig.Kind) (report.Figures, error) {
			if kind == failing {
				return nil, errors.New("the cause\nand its output")
			}
			return report.Figures{}, nil
		})
		if (err != nil) != (failing == rig.Millrace) {
			t.Fatalf("%s failed, and the run gave %v", failing, err)
		}
		if err == nil && (measured.Stopped[failing] != "the cause" || len(measured.Rounds[rig.Millrace]) != 3) {
			t.Errorf("got %+v", measured)
		}
	}
}
