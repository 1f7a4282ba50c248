package group

import (
	"cmp"
	"iter"
	"slices"
	"unicode/utf16"
)

// Some of Kafka's behaviour follows from how Java treats strings.

func javaHash(s string) (hash uint32) {
	for _, unit := range utf16.Encode([]rune(s)) {
		hash = 31*hash + uint32(unit)
	}
	return hash
}

func javaLength(s string) (units int) {
	for _, r := range s {
		units += utf16.RuneLen(r)
	}
	return units
}

// javaOrder lists names as a HashMap would, collisions aside. That is how Kafka breaks ties.
func javaOrder(names iter.Seq[string]) []string {
	list := slices.Sorted(names)
	buckets := uint32(16)
	for uint32(len(list)) > buckets/4*3 {
		buckets *= 2
	}
	bucket := make(map[string]uint32, len(list))
	for _, name := range list {
		hash := javaHash(name)
		bucket[name] = (hash ^ hash>>16) % buckets
	}
	slices.SortStableFunc(list, func(a, b string) int { return cmp.Compare(bucket[a], bucket[b]) })
	return list
}
