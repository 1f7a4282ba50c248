package sim

import "time"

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
	Release       bool // the nodes begin with the program of cluster version 2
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
	// Provocation is the chance that a fault follows closely on an election, a commit or another delicate moment.
	Provocation float64
}

func (w *world) drawScenario() scenario {
	s := scenario{
		Voters:               pick(w, 1, 2, 3, 3, 3, 3, 3, 4, 5, 5),
		Steps:                8 + w.random.IntN(40),
		Release:              w.chance(0.25),
		FlushEach:            w.chance(0.08),
		SkipUnreplicatedSync: w.chance(0.3),
		Idle:                 w.chance(0.5),
		Eager:                w.chance(0.3),
		AppendBatches:        pick(w, 1, 2, 100),
		MetaHistory:          pick(w, 0, 2, 64, 64),
		SyncInterval:         pick(w, 20*time.Millisecond, 300*time.Millisecond, 3*time.Second, 3*time.Second),
		Loss:                 pick(w, 0, 0, 0.02, 0.1),
		Delay:                pick(w, 0, 0.03, 0.2),
		Lateness:             pick(w, 0, 0, 0.02, 0.1),
		Repetition:           pick(w, 0, 0, 0.1),
		SlowDetection:        pick(w, 0, 0.3, 0.9),
		SlowDisk:             pick(w, 0, 0.1, 0.5),
		Retention:            pick(w, 0, 0, 0.7),
		OnDisk:               pick(w, 0, 0, 0.2),
		Provocation:          pick(w, 0, 0.03, 0.15),
	}
	if w.chance(0.25) {
		s.MostlyDamage, s.Repetition = true, pick(w, 0, 0.5, 0.5)
	}
	s.Nodes = min(maxNodes, s.Voters+pick(w, 0, 0, 1, 2))
	if w.chance(0.35) {
		s.Witness, s.Voters, s.Nodes = true, pick(w, 1, 2, 2, 2, 2, 2, 3), pick(w, 3, 3, 4, 5)
	}
	return s
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

// mishap is a chance that is zero once the faults have ended.
func (w *world) mishap(p float64) bool { return w.faulty && p > 0 && w.chance(p) }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64(most-least)))
}

// anyDuration spans the cores' own times: a message, a sync, the grace, and the pauses of an election.
func (w *world) anyDuration() time.Duration {
	return w.between(0, pick(w, time.Millisecond, 5*time.Millisecond, 30*time.Millisecond, 200*time.Millisecond, time.Second))
}

// outage is anyDuration, multiplied by one of some factors.
func (w *world) outage(factors ...int64) time.Duration {
	return time.Duration(pick(w, factors...) * int64(w.anyDuration()))
}
