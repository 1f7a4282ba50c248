package placement

import (
	"fmt"
	"testing"

	"millrace/broker/metadata"
)

func TestEvacuateEndsAMoveToADeadNode(t *testing.T) {
	for name, c := range map[string]struct {
		nodes          int
		from, to       []NodeID
		dead, draining NodeID
		want           string
	}{
		"back to the replica that it was to replace": {5, []NodeID{5, 2, 3}, []NodeID{4, 2, 3}, 4, 4, "[5 2 3]"},
		"without a replica that has nowhere to go":   {3, []NodeID{1, 2}, []NodeID{1, 2, 3}, 3, 3, "[1 2]"},
		"to another node, in the drain that made it": {5, []NodeID{1, 2, 3}, []NodeID{4, 2, 3}, 4, 1, "[5 2 3]"},
	} {
		s := cluster(make([]string, c.nodes)...)
		replicas, _ := s.Members(c.from)
		addTopic(s, "t", []metadata.Partition{{Replicas: replicas}})
		s = commit(t, s, metadata.Command{Reassign: []metadata.Move{{Topic: s.Topics["t"].ID, Nodes: c.to}}})
		s = commit(t, s, metadata.Command{Drain: &metadata.Drain{Node: c.draining, Draining: true}})
		moves, err := Evacuate(s, allBut(c.dead), allBut(c.dead))
		if err != nil || len(moves) != 1 || fmt.Sprint(moves[0].Nodes) != c.want {
			t.Errorf("%s: got %v and error %v, want %s", name, moves, err, c.want)
		}
	}
}
