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
			met[s.name] = true
			if (s.class == blackout) != (steps[0].class == blackout) {
				t.Errorf("%s shares a round with %s", s.name, steps[0].name)
			}
			if s.during != nil && (s.during.class != companion || s.during.nodes[0] == s.nodes[0]) {
				t.Errorf("%s of %v comes during %s of %v", s.name, s.nodes, s.during.name, s.during.nodes)
			}
		}
	}
	if len(met) != len(kinds) {
		t.Errorf("only %v were dealt", met)
	}
}

func TestCompanionIsNoVictimOfAPowerCut(t *testing.T) {
	pair := kinds[slices.Index(kindNames(), "power-pair")]
	for plan, met := newSchedule(1, kinds), 0; met < 10; {
		s := plan.step(pair)
		if s.during == nil {
			continue
		}
		met++
		if victims := s.victims(2); len(victims) != 2 || slices.Contains(victims, s.during.nodes[0]) {
			t.Errorf("%v lose power during %s of %v", victims, s.during.name, s.during.nodes)
		}
	}
}

func TestLoneReplicasLieWhereNoDiskIsHarmed(t *testing.T) {
	on := func(name string, node int) step {
		return step{kind: kinds[slices.Index(kindNames(), name)], nodes: []int{node}}
	}
	spared := sparedNodes([]step{on("wipe", 1), on("power", 2), on("flip", 3), on("container", 4)})
	if !slices.Equal(spared, []int32{2, 4}) {
		t.Errorf("nodes %v are said to be spared", spared)
	}
	if spared := sparedNodes([]step{on(membership, 1)}); len(spared) > 0 {
		t.Errorf("nodes %v are said to be spared by a rebalance", spared)
	}
}

func TestPairsLieWhereNoDiskIsHarmedDuringAnotherFault(t *testing.T) {
	on := func(name string, node int, during *step) step {
		return step{kind: kinds[slices.Index(kindNames(), name)], nodes: []int{node}, during: during}
	}
	steps := []step{on("wipe", 1, &step{}), on("wipe", 2, nil), on("power", 3, &step{})}
	if nodes := pairNodes(steps); !slices.Equal(nodes, []int32{2, 3, 4}) {
		t.Errorf("they may lie on %v", nodes)
	}
	if nodes := pairNodes(append(steps, on(membership, 4, nil))); len(nodes) > 0 {
		t.Errorf("with a rebalance they may lie on %v", nodes)
	}
}

func TestSeedFixesTheSchedule(t *testing.T) {
	deal := func(seed uint64) (lines []string) {
		for _, s := range newSchedule(seed, kinds).round() {
			lines = append(lines, fmt.Sprint(s.name, s.nodes, s.delay, s.hold, s.seed))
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
