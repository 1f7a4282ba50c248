package admin

import (
	"strings"
	"testing"
)

func TestAssess(t *testing.T) {
	ready, three := Node{ID: 1, Up: true, Ready: true}, []NodeID{1, 2, 3}
	for name, c := range map[string]struct {
		node      Node
		partition Partition
		want      string
		allowable bool
	}{
		"sound":         {ready, Partition{Replicas: three, MinInSync: 3}, "", true},
		"down":          {Node{ID: 1}, Partition{}, "node 1 is down", false},
		"a fault":       {Node{ID: 1, Up: true, Ready: true, Faults: []string{"does not answer"}}, Partition{}, "node 1 does not answer", false},
		"under minimum": {ready, Partition{Replicas: three, UnderMinInSync: true}, "acks=all to 1 partition", false},
		"no leader":     {ready, Partition{Leadership: Leadership{Leader: -1}, OneReplica: true}, "attention is needed", false},
		"one replica":   {ready, Partition{Replicas: three[:1], OneReplica: true}, "the only replica of 1 partition", true},
		"high minimum":  {ready, Partition{Replicas: three, MinInSync: 4}, "min.insync.replicas is above", true},
		"no third node": {ready, Partition{NoWitness: &NoWitness{Lasting: true}}, "a witness needs a third node", true},
		"witness down":  {ready, Partition{NoWitness: &NoWitness{}}, "whose witness is down", false},
		"move waits":    {ready, Partition{Moving: &Progress{Down: three[:1]}}, "1 partition waits for node 1, which is down", false},
	} {
		s := Status{Nodes: []Node{c.node}, Partitions: []Partition{c.partition}}
		if h := s.Assess(false); h.Healthy != (c.want == "") || !strings.Contains(strings.Join(h.Problems, ";"), c.want) {
			t.Errorf("%s: %+v", name, h)
		}
		if h := s.Assess(true); h.Healthy != c.allowable {
			t.Errorf("%s, with few replicas allowed: %+v", name, h)
		}
	}
}
