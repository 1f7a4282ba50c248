package sim

import (
	"fmt"
	"time"
)

// Property is something that must hold in every history.
type Property string

// The properties, each named for the way in which it is broken.
const (
	TwoLeaders       Property = "two leaders in a term"
	LogMatching      Property = "logs do not match"
	DifferentCommits Property = "committed entries differ"
	LostCommit       Property = "a committed entry is lost"
	SilentLoss       Property = "a loss is not reported"
	CommitRule       Property = "a commit breaks the rule"
	FalseOnDisk      Property = "an entry is not on disk"
	FalseIntegrity   Property = "a voter is trusted too much"
	OldMembership    Property = "a committed membership is undone"
	FalseArrival     Property = "a group takes back a member that may be deleted"
	NoProgress       Property = "no progress"
	NeedlessSync     Property = "a needless sync"
	NotIdle          Property = "the group does not come to rest"
	Panic            Property = "a panic"
)

// Violation is the first broken Property of a history.
type Violation struct {
	Seed     uint64
	At       time.Duration // of simulated time
	Property Property
	Detail   string
}

func (v *Violation) Error() string {
	return fmt.Sprintf("seed %d, at %v: %s: %s", v.Seed, v.At, v.Property, v.Detail)
}

// failf ends the history. Run recovers.
func (w *world) failf(broken Property, format string, args ...any) {
	panic(&Violation{Seed: w.seed, At: w.elapsed, Property: broken, Detail: fmt.Sprintf(format, args...)})
}
