package assignor

import (
	"cmp"
	"container/heap"
	"slices"
)

// Uniform evens out the number of partitions per member, and moves few of them to get there.
// Among equals, members earlier in the list keep more.
func Uniform(members []Member, sizes map[TopicID]int32) [][]Partition {
	if len(members) == 0 {
		return nil
	}
	targets, free := keepPrevious(members, sizes)
	if slices.ContainsFunc(members, func(m Member) bool { return len(m.Topics) != len(sizes) }) {
		return sortEach(balance(members, targets, free))
	}
	return sortEach(fillQuotas(targets, free))
}

// keepPrevious leaves members what they may still have, and lists the rest as free.
func keepPrevious(members []Member, sizes map[TopicID]int32) (targets [][]Partition, free []Partition) {
	targets = make([][]Partition, len(members))
	taken := make(map[TopicID][]bool, len(sizes))
	for topic, size := range sizes {
		taken[topic] = make([]bool, size)
	}
	subscriber := make(map[TopicID]int, len(sizes)) // one more than the last position seen
	for i, m := range members {
		for _, topic := range m.Topics {
			subscriber[topic] = i + 1
		}
		for _, p := range m.Previous {
			if subscriber[p.Topic] == i+1 && p.Index >= 0 && p.Index < sizes[p.Topic] && !taken[p.Topic][p.Index] {
				taken[p.Topic][p.Index] = true
				targets[i] = append(targets[i], p)
			}
		}
	}
	for _, topic := range sortedTopics(sizes) {
		for i, held := range taken[topic] {
			if !held {
				free = append(free, Partition{topic, int32(i)})
			}
		}
	}
	return targets, free
}

// fillQuotas serves members that all have the same subscription.
func fillQuotas(targets [][]Partition, free []Partition) [][]Partition {
	total := len(free)
	for _, target := range targets {
		total += len(target)
	}
	share, extras := total/len(targets), total%len(targets)
	quotas := make([]int, len(targets))
	for i, target := range targets {
		quotas[i] = share
		// An extra partition goes to a member that has it already, until only the last are left.
		if extras > 0 && (len(target) > share || len(targets)-i <= extras) {
			quotas[i]++
			extras--
		}
		if len(target) > quotas[i] {
			free = append(free, target[quotas[i]:]...)
			targets[i] = target[:quotas[i]]
		}
	}
	for i := range targets {
		missing := quotas[i] - len(targets[i])
		targets[i], free = append(targets[i], free[:missing]...), free[missing:]
	}
	return targets
}

// topicShare is one subscriber's part of one topic.
type topicShare struct {
	member     int
	partitions []Partition
}

// balance serves mixed subscriptions. It ends when no partition could go to a subscriber that has at
// least two fewer than its owner; every move lowers the sum of the squared loads, so it does end.
func balance(members []Member, targets [][]Partition, free []Partition) [][]Partition {
	loads := make([]int, len(members))
	shares := map[TopicID][]*topicShare{}
	sizes := map[TopicID]int32{}
	for i, m := range members {
		loads[i] = len(targets[i])
		for _, topic := range m.Topics {
			shares[topic] = append(shares[topic], &topicShare{member: i})
		}
		for _, p := range targets[i] {
			h := shares[p.Topic][len(shares[p.Topic])-1]
			h.partitions = append(h.partitions, p)
			sizes[p.Topic]++
		}
	}
	unassigned := map[TopicID][]Partition{}
	for _, p := range free {
		unassigned[p.Topic] = append(unassigned[p.Topic], p)
		sizes[p.Topic]++
	}
	// Topics with the fewest subscribers go first, which leaves less to move afterwards.
	topics := sortedTopics(sizes)
	slices.SortStableFunc(topics, func(a, b TopicID) int { return cmp.Compare(len(shares[a]), len(shares[b])) })
	for _, topic := range topics {
		lightest := newLoadHeap(shares[topic], loads, 1)
		for _, p := range unassigned[topic] {
			lightest.give(p)
		}
	}
	for moved := true; moved; {
		moved = false
		for _, topic := range topics {
			moved = balanceTopic(shares[topic], loads) || moved
		}
	}
	clear(targets)
	for _, topic := range topics {
		for _, h := range shares[topic] {
			targets[h.member] = append(targets[h.member], h.partitions...)
		}
	}
	return targets
}

func balanceTopic(shares []*topicShare, loads []int) (moved bool) {
	lightest, heaviest := newLoadHeap(shares, loads, 1), newLoadHeap(shares, loads, -1)
	for heaviest.Len() > 0 {
		from := heaviest.shares[0]
		if len(from.partitions) == 0 {
			heap.Pop(heaviest)
			continue
		}
		// Each heap misses the other's changes, which can only end this pass early.
		if loads[from.member]-loads[lightest.shares[0].member] < 2 {
			break
		}
		last := len(from.partitions) - 1
		lightest.give(from.partitions[last])
		from.partitions = from.partitions[:last]
		loads[from.member]--
		heap.Fix(heaviest, 0)
		moved = true
	}
	return moved
}

// loadHeap is a heap of a topic's subscribers by load: lightest first if sign is 1, heaviest if -1.
type loadHeap struct {
	shares []*topicShare
	loads  []int
	sign   int
}

func newLoadHeap(shares []*topicShare, loads []int, sign int) *loadHeap {
	r := &loadHeap{slices.Clone(shares), loads, sign}
	heap.Init(r)
	return r
}

func (r *loadHeap) give(p Partition) {
	first := r.shares[0]
	first.partitions = append(first.partitions, p)
	r.loads[first.member]++
	heap.Fix(r, 0)
}

func (r *loadHeap) Len() int      { return len(r.shares) }
func (r *loadHeap) Swap(i, j int) { r.shares[i], r.shares[j] = r.shares[j], r.shares[i] }
func (r *loadHeap) Push(h any)    { r.shares = append(r.shares, h.(*topicShare)) }

func (r *loadHeap) Less(i, j int) bool {
	a, b := r.shares[i].member, r.shares[j].member
	return r.sign*cmp.Or(r.loads[a]-r.loads[b], a-b) < 0
}

func (r *loadHeap) Pop() any {
	last := r.shares[len(r.shares)-1]
	r.shares = r.shares[:len(r.shares)-1]
	return last
}
