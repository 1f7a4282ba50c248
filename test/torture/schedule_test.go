//go:build linux

package main

import (
	"fmt"
	"slices"
	"testing"
)

func TestScheduleKeepsToTheGuarantee(t *testing.T) {
	plan, met := newSchedule(1, kinds), map[string]bool{}
	for range 40 {
		steps := plan.round()
		for _, s := range steps {
			if met[s.name] = true; (s.class == blackout) != (steps[0].class == blackout) {
				t.Errorf("%s shares a round with %s", s.name, steps[0].name)
			}
			if s.amid != nil && (s.amid.class != companion || s.amid.nodes[0] == s.nodes[0]) {
				t.Errorf("%s of %v comes amid %s of %v", s.name, s.nodes, s.amid.name, s.amid.nodes)
			}
		}
	}
	if len(met) != len(kinds) {
		t.Errorf("only %v were dealt", met)
	}
}

func TestSeedFixesTheSchedule(t *testing.T) {
	deal := func(seed uint64) (lines []string) {
		for _, s := range newSchedule(seed, kinds).round() {
			lines = append(lines, fmt.Sprint(s.name, s.nodes, s.lull, s.hold, s.dice))
		}
		return lines
	}
	if first := deal(1); !slices.Equal(first, deal(1)) || slices.Equal(first, deal(3)) {
		t.Errorf("seed 1 gave %v, then %v, and seed 3 %v", first, deal(1), deal(3))
	}
}

func TestChoosingFaults(t *testing.T) {
	if chosen, err := choose([]string{"power", "kill"}, false); err != nil || len(chosen) != 1 || chosen[0].name != "kill" {
		t.Errorf("without root, got %v, %v", chosen, err)
	}
	if _, err := choose([]string{"meteor"}, true); err == nil {
		t.Error("an unknown fault was accepted")
	}
}
