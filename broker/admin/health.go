package admin

import (
	"fmt"
	"slices"
)

// Health is the one definition of a healthy cluster, for the command line, its JSON and the console.
type Health struct {
	Healthy bool `json:"healthy"`
	// Problems name no topic, so that they need no more rights than the nodes do.
	Problems []string `json:"problems"`
}

// NeedsAttention reports whether anything is wrong with a partition, or it is moving.
func (p Partition) NeedsAttention() bool { return p.ailing() || p.OneReplica || p.ShortOfMinimum() }

func (p Partition) ailing() bool {
	return p.Leader < 0 || p.UnderReplicated || p.UnderMinInSync || p.Suspects != nil || p.Damaged != nil || p.Moving != nil
}

// ShortOfMinimum reports whether acks=all promises fewer copies than min.insync.replicas asks for.
func (p Partition) ShortOfMinimum() bool { return len(p.Replicas) < p.MinInSync }

// Assess judges a status. allowFewReplicas passes partitions that only have too few replicas.
func (s *Status) Assess(allowFewReplicas bool) Health {
	problems := []string{}
	for _, n := range s.Nodes {
		for _, problem := range n.problems() {
			problems = append(problems, fmt.Sprintf("node %d %s", n.ID, problem))
		}
	}
	if s.Controller.Leader < 0 {
		problems = append(problems, "the controller has no leader")
	}
	if len(s.Controller.Damaged) > 0 {
		problems = append(problems, "the controller's log is damaged")
	}
	count := func(format string, applies func(Partition) bool) {
		n := len(s.Partitions) - len(slices.DeleteFunc(slices.Clone(s.Partitions), applies))
		if n == 1 {
			problems = append(problems, fmt.Sprintf(format, "1 partition"))
		} else if n > 1 {
			problems = append(problems, fmt.Sprintf(format, fmt.Sprint(n, " partitions")))
		}
	}
	count("too few replicas are in sync for writes with acks=all to %s", func(p Partition) bool { return p.UnderMinInSync })
	count("attention is needed for %s", Partition.ailing)
	if !allowFewReplicas {
		count("one node of several has the only replica of %s; add more with 'millrace cluster rebalance --replicas 3'",
			func(p Partition) bool { return p.OneReplica })
		count("min.insync.replicas is above the number of replicas of %s; add replicas, or lower it", Partition.ShortOfMinimum)
	}
	return Health{Healthy: len(problems) == 0, Problems: problems}
}

func (n Node) problems() []string {
	switch {
	case !n.Up:
		return []string{"is down"}
	case !n.Ready || n.Stopping:
		return append([]string{"is not ready"}, n.Faults...)
	case n.DiskFull:
		return append([]string{"is out of disk space"}, n.Faults...)
	}
	return n.Faults
}
