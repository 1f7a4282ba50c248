package base

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"millrace/broker/coordinator/machine"
)

// Counts counts occurrences, and holds no zeros.
type Counts[K comparable] map[K]int

// Add changes a key's count.
func (c *Counts[K]) Add(key K, delta int) {
	if n := (*c)[key] + delta; n == 0 {
		delete(*c, key)
	} else {
		Put((*map[K]int)(c), key, n)
	}
}

// Put sets a key, and makes the map on first use, since most of a group's maps stay empty.
func Put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// Map converts each element of a list. The result is never nil.
func Map[A, B any](list []A, convert func(A) B) []B {
	converted := make([]B, len(list))
	for i, element := range list {
		converted[i] = convert(element)
	}
	return converted
}

// SortedSet returns a sorted copy without duplicates.
func SortedSet[T cmp.Ordered](list []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(list)))
}

// MostVoted returns the name with the most votes, breaking ties as Kafka does.
func MostVoted(votes Counts[string]) string {
	return slices.MaxFunc(JavaOrder(maps.Keys(votes)), func(a, b string) int { return votes[a] - votes[b] })
}

// JavaOrder lists names as a Java HashMap would, collisions aside. That order decides ties in Kafka.
func JavaOrder(names iter.Seq[string]) []string {
	list := slices.Sorted(names)
	buckets := uint32(16)
	for uint32(len(list)) > buckets/4*3 {
		buckets *= 2
	}
	bucket := make(map[string]uint32, len(list))
	for _, name := range list {
		hash := machine.JavaHash(name)
		bucket[name] = (hash ^ hash>>16) % buckets
	}
	slices.SortStableFunc(list, func(a, b string) int { return cmp.Compare(bucket[a], bucket[b]) })
	return list
}
