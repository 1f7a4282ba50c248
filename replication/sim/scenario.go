package sim

import (
	"math/rand/v2"
	"time"
)

const (
	maxNodes = 6
	maxDisks = maxNodes + maxWipes
	maxWipes = 2
)

// scenario is what a seed fixes for a whole history. Each has only some kinds of fault, and has those often: with all
// of them at once a group would seldom get far enough for the rare cases.
type scenario struct {
	Nodes, Voters int
	Steps         int
	Version2      bool // the nodes begin with the program of cluster version 2
	Witness       bool // most targets have two replicas and a witness
	MostlyDamage  bool // or snapshots that replace damaged logs would seldom meet restarts and old memberships

	FlushEach            bool // flush.messages=1
	SkipUnreplicatedSync bool
	Eager                bool
	Idle                 bool // its elections wait for backlogged nodes
	AppendBatches        int  // the most that one append carries
	MetaHistory          int  // applied meta entries that a pass keeps
	SyncInterval         time.Duration

	// The chances for each message, poll, disk operation and sync pass.
	Loss, Delay, Lateness, Repetition, SlowDetection, SlowDisk, Retention float64
	OnDisk                                                                float64 // the chance that a client wants its batch on disk
	// Provocation is the chance that a fault follows closely on an election, a commit or another such step.
	Provocation float64
}

func drawScenario(d *dice) scenario {
	s := scenario{
		Voters:               pick(d, 1, 2, 3, 3, 3, 3, 3, 4, 5, 5),
		Steps:                8 + d.random.IntN(40),
		Version2:             d.chance(0.25),
		FlushEach:            d.chance(0.08),
		SkipUnreplicatedSync: d.chance(0.3),
		Idle:                 d.chance(0.5),
		Eager:                d.chance(0.3),
		AppendBatches:        pick(d, 1, 2, 100),
		MetaHistory:          pick(d, 0, 2, 64, 64),
		SyncInterval:         pick(d, 20*time.Millisecond, 300*time.Millisecond, 3*time.Second, 3*time.Second),
		Loss:                 pick(d, 0, 0, 0.02, 0.1),
		Delay:                pick(d, 0, 0.03, 0.2),
		Lateness:             pick(d, 0, 0, 0.02, 0.1),
		Repetition:           pick(d, 0, 0, 0.1),
		SlowDetection:        pick(d, 0, 0.3, 0.9),
		SlowDisk:             pick(d, 0, 0.1, 0.5),
		Retention:            pick(d, 0, 0, 0.7),
		OnDisk:               pick(d, 0, 0, 0.2),
		Provocation:          pick(d, 0, 0.03, 0.15),
	}
	if d.chance(0.25) {
		s.MostlyDamage, s.Repetition = true, pick(d, 0, 0.5, 0.5)
	}
	s.Nodes = min(maxNodes, s.Voters+pick(d, 0, 0, 1, 2))
	if d.chance(0.35) {
		s.Witness, s.Voters, s.Nodes = true, pick(d, 1, 2, 2, 2, 2, 2, 3), pick(d, 3, 3, 4, 5)
	}
	return s
}

// dice makes every random choice of a history.
type dice struct {
	random *rand.Rand
	faulty bool // the faults have yet to end
}

func pick[T any](d *dice, choices ...T) T { return choices[d.random.IntN(len(choices))] }

func (d *dice) chance(p float64) bool { return d.random.Float64() < p }

// faultChance is a chance that is zero once the faults have ended.
func (d *dice) faultChance(p float64) bool { return d.faulty && p > 0 && d.chance(p) }

func (d *dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.random.Int64N(int64(most-least)))
}

// anyDuration spans the cores' own times: a message, a sync, the grace, and the pauses of an election.
func (d *dice) anyDuration() time.Duration {
	return d.between(0, pick(d, time.Millisecond, 5*time.Millisecond, 30*time.Millisecond, 200*time.Millisecond, time.Second))
}

// outage is anyDuration, multiplied by one of some factors.
func (d *dice) outage(factors ...int64) time.Duration {
	return time.Duration(pick(d, factors...) * int64(d.anyDuration()))
}
