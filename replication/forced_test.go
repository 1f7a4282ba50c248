package replication

import (
	"errors"
	"testing"
)

func TestOnlyVoterThatWasGivenUpDoesNotLeadAgain(t *testing.T) {
	for name, forcedIsDown := range map[string]bool{"beside the forced replica": false, "beside the witness alone": true} {
		t.Run(name, func(t *testing.T) {
			c := newWitnessCluster(t)
			c.writeToBoth("a")
			c.crash(2)
			write(t, c.replica(1), "lost")
			c.crash(3)
			eventually(t, "the witness is demoted", c.replica(1).Alone)
			c.crash(1)
			c.start(2, 3)
			must(t, c.node(2).Force(testGroup, c.node(3).WitnessReports()[0].Term))
			write(t, c.leader(2), "b")
			eventually(t, "the witness knows", func() bool { return c.node(3).WitnessReports()[0].Term == c.replica(2).Report().Term })
			if forcedIsDown {
				write(t, c.replica(2), "c")
				c.crash(2)
			}
			c.start(1)
			r := c.replica(1)
			if forcedIsDown {
				eventually(t, "it stands back", func() bool { return locked(r, r.elector.SupersededLocked) })
				if err := r.AwaitLeader(bounded(t)); !errors.Is(err, ErrNotLeader) {
					t.Fatalf("the wait for its leadership ends with %v", err)
				}
				c.start(2)
			} else {
				write(t, c.replica(2), "c")
			}
			c.awaitTarget()
			wantValues(t, r, "a", "b", "c")
		})
	}
}
