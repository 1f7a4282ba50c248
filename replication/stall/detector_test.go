package stall

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

const never = 1 << 30

// phase is a disk's behaviour for some ticks.
type phase struct {
	ticks       int
	probeTakes  int  // whole ticks
	sync, write bool // such a call is in progress throughout
	peerStalls  bool // at the first tick
	peerIsOut   bool // it is withdrawn throughout
}

// run gives each tick's state. A probe ends once it has lasted as long as the present phase's do.
func run(phases ...phase) (states []State, probes int) {
	var d Detector
	var o Observation
	probeAge := 0
	for _, p := range phases {
		o.OldestAppend, o.OldestCall, o.PeerStalled, o.PeerWithdrawn = 0, 0, p.peerStalls, p.peerIsOut
		for range p.ticks {
			if p.write {
				o.OldestAppend++
			}
			if p.write || p.sync {
				o.OldestCall++
			}
			probeAge++
			o.Probing = o.Probing && probeAge <= p.probeTakes
			state, probe := d.Tick(o)
			o.PeerStalled, states = false, append(states, state)
			if probe {
				o.Probing, probeAge = true, 0
				probes++
			}
		}
	}
	return states, probes
}

// transcript lists the ticks at which a node would tell its peers something new.
func transcript(states []State) string {
	var lines []string
	var last State
	for i, s := range states {
		switch {
		case s.Stalled && !last.Stalled:
			lines = append(lines, fmt.Sprint(i+1, " stalled"))
		case s.Withdrawn && !last.Withdrawn:
			lines = append(lines, fmt.Sprint(i+1, " withdrawn"))
		case !s.Stalled && last.Stalled:
			lines = append(lines, fmt.Sprint(i+1, " recovered"))
		}
		last = s
	}
	return strings.Join(lines, ", ")
}

func TestTranscripts(t *testing.T) {
	well := func(ticks int) phase { return phase{ticks: ticks} }
	hung := func(ticks int) phase { return phase{ticks: ticks, probeTakes: never, sync: true} }
	for name, c := range map[string]struct {
		phases []phase
		want   string
	}{
		"syncs hang":                    {[]phase{well(10), hung(90), well(100)}, "32 stalled, 42 withdrawn, 121 recovered"},
		"an idle disk hangs":            {[]phase{{ticks: 100, probeTakes: never}}, "70 stalled, 80 withdrawn"},
		"one write hangs":               {[]phase{{ticks: 100, write: true}}, "20 stalled, 30 withdrawn"},
		"a long sync on a healthy disk": {[]phase{{ticks: 299, sync: true, probeTakes: 4}, well(100)}, ""},
		"a busy disk":                   {[]phase{{ticks: 299, sync: true, probeTakes: 9}}, ""},
		"one sync never returns":        {[]phase{{ticks: 400, sync: true}}, "300 stalled, 310 withdrawn"},
		"a hiccup":                      {[]phase{well(10), hung(20), well(100)}, ""},
		"a stall that ends at once":     {[]phase{well(10), hung(23), well(100)}, "32 stalled, 54 recovered"},
		"very slow, and then only busy": {
			[]phase{{ticks: 100, sync: true, probeTakes: 12}, {ticks: 500, probeTakes: 7}},
			"57 stalled, 67 withdrawn",
		},
		"no better than a peer": {[]phase{well(10), {ticks: 300, probeTakes: 7, peerStalls: true, peerIsOut: true}}, "17 stalled"},
		"a busy disk after a peer's stall": {
			[]phase{well(10), {ticks: 90, probeTakes: 7, peerStalls: true, peerIsOut: true}, {ticks: 300, probeTakes: 7}},
			"17 stalled, 120 recovered",
		},
		"as slow as a peer":  {[]phase{well(10), {ticks: 300, probeTakes: 12, peerStalls: true}}, "17 stalled, 63 withdrawn"},
		"better than a peer": {[]phase{well(10), {ticks: 30, peerStalls: true}, {ticks: 200, probeTakes: 7}}, ""},
		"a relapse doubles the wait": {
			[]phase{well(10), hung(90), well(100), hung(100), well(2000), hung(100), well(100)},
			"32 stalled, 42 withdrawn, 121 recovered, 222 stalled, 232 withdrawn, 341 recovered, 2322 stalled, 2332 withdrawn, 2421 recovered",
		},
	} {
		states, _ := run(c.phases...)
		if got := transcript(states); got != c.want {
			t.Errorf("%s: %q, not %q", name, got, c.want)
		}
	}
}

// A leader gives way to slow disks only while its own is Unresponsive and theirs are Answering.
func TestOnlyAMuchBetterDiskAnswersBesideAnUnresponsiveOne(t *testing.T) {
	for _, c := range []struct {
		leader, peer int // ticks that probes take
		want         bool
	}{
		{never, 7, true},
		{never, 17, true},
		{40, 7, true},
		{never, never, false},
		{40, 40, false},
		{24, 17, false},
		{17, 7, false},
	} {
		leader, _ := run(phase{ticks: 400, sync: c.leader == never, probeTakes: c.leader}, phase{ticks: 400, probeTakes: c.leader})
		stalledAt := slices.IndexFunc(leader, func(s State) bool { return s.Stalled })
		peer, _ := run(phase{ticks: stalledAt}, phase{ticks: 800, probeTakes: c.peer, peerStalls: true, peerIsOut: true})
		givesWay := false
		for i := range leader {
			givesWay = givesWay || leader[i].Unresponsive && peer[i].answers()
		}
		if givesWay != c.want {
			t.Errorf("with probes of %d ticks beside %d, giving way is %v", c.leader, c.peer, givesWay)
		}
	}
}

func TestAnIdleDiskIsSeldomProbed(t *testing.T) {
	if _, probes := run(phase{ticks: 100 * idleInterval}); probes != 100 {
		t.Errorf("it was probed %d times", probes)
	}
}

func TestAnyHistoryEndsAsTheDiskDoes(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var phases []phase
		for range 20 {
			phases = append(phases, phase{
				ticks: 1 + random.IntN(80), probeTakes: []int{0, 0, 7, 12, never}[random.IntN(5)],
				sync: random.IntN(2) == 0, write: random.IntN(8) == 0, peerStalls: random.IntN(8) == 0,
			})
		}
		states, _ := run(append(phases, phase{ticks: longestHold + 2*closeInterval})...)
		stalledFor := 0
		for i, s := range states {
			switch {
			case !s.Stalled && s != State{}, s.Hung && !s.Failing, s.AppendsHang && !s.Hung,
				s.Answering && (s.Hung || s.Unresponsive), s.Unresponsive && !s.Withdrawn:
				t.Fatalf("seed %d: tick %d has the state %+v", seed, i, s)
			case s.Withdrawn && stalledFor < withdrawAfter, !s.Stalled && stalledFor > 0 && stalledFor < firstHold:
				t.Fatalf("seed %d: tick %d has the state %+v after a stall of %d", seed, i, s, stalledFor)
			case s.Stalled:
				stalledFor++
			default:
				stalledFor = 0
			}
		}
		if stalledFor > 0 {
			t.Fatalf("seed %d: a healthy disk has not recovered", seed)
		}
		states, _ = run(append(phases, phase{
			ticks:      closeInterval + suspiciousCall + TicksPerTimeout + withdrawAfter,
			probeTakes: never, sync: true,
		})...)
		if last := states[len(states)-1]; !last.Unresponsive || !last.Hung {
			t.Fatalf("seed %d: a hung disk has the state %+v", seed, last)
		}
	}
}
