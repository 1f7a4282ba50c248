// Package api has the handlers of Kafka's APIs in its subpackages, one for each family, and here what they share.
//
// A family's Handler holds only what its APIs need, and no family imports another. A handler authorizes its request,
// calls the package that does the work, and fills in the reply as Apache Kafka would. Package broker has the table that
// routes requests to them.
package api

// EachDistinct calls visit with the first of each set of items that share a key, and whether there were more.
func EachDistinct[Item any, Key comparable](items []Item, key func(Item) Key, visit func(item Item, repeated bool)) {
	counts := make(map[Key]int, len(items))
	for _, item := range items {
		counts[key(item)]++
	}
	for _, item := range items {
		if n := counts[key(item)]; n > 0 {
			delete(counts, key(item))
			visit(item, n > 1)
		}
	}
}
