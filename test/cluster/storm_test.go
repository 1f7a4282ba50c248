package cluster

import (
	"strings"
	"testing"
)

func TestNodesThatWerePausedBlameNobody(t *testing.T) {
	t.Parallel()
	c := start(t, with(settings{"peer.timeout.ms": "3000"}))
	l, wide := c.create("bystander", 1, nil).load(), c.create("wide", 300, nil)
	wide.awaitInSync()
	c.Pause(2, 3)
	c.awaitOutput(1, "stepping down")
	c.Node(2).Resume()
	c.Node(3).Resume()
	l.advance()
	wide.awaitInSync()
	l.finish()
	for _, node := range []int{2, 3} {
		if output := c.Node(node).Output(); strings.Contains(output, "was silent") {
			t.Errorf("node %d held its own pause against a peer:\n%s", node, output)
		}
	}
}
