package assignor

import (
	"cmp"
	"slices"
)

// Range divides each topic into consecutive ranges, one for each subscriber, so that topics of equal
// size are split alike. Static members come first, by instance id, and so keep their ranges when
// they restart.
func Range(members []Member, sizes map[TopicID]int32) [][]Partition {
	order := make([]int, len(members))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return compareForRange(members[a], members[b]) })
	subscribers := map[TopicID][]int{}
	for _, i := range order {
		for _, topic := range members[i].Topics {
			subscribers[topic] = append(subscribers[topic], i)
		}
	}
	targets := make([][]Partition, len(members))
	for topic, ranked := range subscribers {
		share, extras := int(sizes[topic])/len(ranked), int(sizes[topic])%len(ranked)
		for rank, i := range ranked {
			start, end := rank*share+min(rank, extras), (rank+1)*share+min(rank+1, extras)
			for p := start; p < end; p++ {
				targets[i] = append(targets[i], Partition{topic, int32(p)})
			}
		}
	}
	return sortEach(targets)
}

func compareForRange(a, b Member) int {
	switch {
	case a.InstanceID != nil && b.InstanceID != nil:
		return cmp.Compare(*a.InstanceID, *b.InstanceID)
	case a.InstanceID != nil:
		return -1
	case b.InstanceID != nil:
		return 1
	}
	return cmp.Compare(a.ID, b.ID)
}
