package assignor

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestRangeSplitsTopicsAlikeWithStaticMembersFirst(t *testing.T) {
	x, y := TopicID{1}, TopicID{2}
	members := []Member{{ID: "a", Topics: []TopicID{x, y}}, {ID: "z", InstanceID: new("i"), Topics: []TopicID{x, y}}, {ID: "b"}}
	want := [][]Partition{{{x, 2}, {y, 2}}, {{x, 0}, {x, 1}, {y, 0}, {y, 1}}, nil}
	if diff := cmp.Diff(want, Range(members, map[TopicID]int32{x: 3, y: 3})); diff != "" {
		t.Error(diff)
	}
}

func randomGroup(random *rand.Rand, size, topics int, mixed bool) ([]Member, map[TopicID]int32) {
	members, sizes := make([]Member, size), map[TopicID]int32{}
	for topic := range topics {
		id, partitions := TopicID{byte(topic)}, 1+random.Int32N(int32(3*size))
		for i := range members {
			members[i].ID = fmt.Sprint(i)
			if !mixed || random.IntN(2) == 0 {
				members[i].Topics, sizes[id] = append(members[i].Topics, id), partitions
			}
		}
	}
	return members, sizes
}

// check demands that each partition has one subscriber, and, if even, no better one.
func check(t *testing.T, members []Member, sizes map[TopicID]int32, targets [][]Partition, even bool) {
	t.Helper()
	seen, total := map[Partition]bool{}, 0
	for i, target := range targets {
		for _, p := range target {
			if seen[p] || p.Index >= sizes[p.Topic] || !slices.Contains(members[i].Topics, p.Topic) {
				t.Fatalf("member %d should not have %v", i, p)
			}
			seen[p] = true
			for j, other := range members {
				if even && len(targets[j]) < len(target)-1 && slices.Contains(other.Topics, p.Topic) {
					t.Fatalf("member %d has %d, and could give one to member %d with %d", i, len(target), j, len(targets[j]))
				}
			}
		}
	}
	for _, size := range sizes {
		total += int(size)
	}
	if len(seen) != total {
		t.Fatalf("%d of %d partitions are assigned", len(seen), total)
	}
}

func TestAssignmentsAreCompleteEvenAndSticky(t *testing.T) {
	for seed := range uint64(500) {
		random, mixed := rand.New(rand.NewPCG(seed, 0)), seed%2 == 0
		members, sizes := randomGroup(random, 1+random.IntN(9), 1+random.IntN(4), mixed)
		check(t, members, sizes, Range(members, sizes), false)
		first := Uniform(members, sizes)
		check(t, members, sizes, first, true)
		for i := range members {
			members[i].Previous = first[i]
		}
		if !slices.EqualFunc(first, Uniform(members, sizes), slices.Equal) {
			t.Fatalf("seed %d: partitions move for no reason", seed)
		}
		members = append(members, Member{ID: "new", Topics: members[0].Topics})
		second := Uniform(members, sizes)
		check(t, members, sizes, second, true)
		for i := range first {
			if !mixed && slices.ContainsFunc(second[i], func(p Partition) bool { return !slices.Contains(first[i], p) }) {
				t.Fatalf("seed %d: a partition moves between old members", seed)
			}
		}
	}
}

func BenchmarkUniformNewcomers(b *testing.B) {
	for _, mixed := range []bool{false, true} {
		members, sizes := randomGroup(rand.New(rand.NewPCG(1, 0)), 1000, 20, mixed)
		for i, target := range Uniform(members[:100], sizes) {
			members[i].Previous = target
		}
		b.Run(fmt.Sprint("mixed=", mixed), func(b *testing.B) {
			for b.Loop() {
				Uniform(members, sizes)
			}
		})
	}
}
