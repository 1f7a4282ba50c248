package placement

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRememberedLoadsMatchAFreshCount(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s := drawCluster(t, 3, false)
		var loads Loads
		for range 4 {
			scatter(t, s, rapid.IntRange(0, 4).Draw(t, "topics to add or replace"), 3)
			for _, name := range slices.Sorted(maps.Keys(s.Topics)) {
				if rapid.Bool().Draw(t, "delete") {
					delete(s.Topics, name)
				}
			}
			remembered, fresh := loads.NewPlanner(s, nil, always), NewPlanner(s, nil, always)
			if !reflect.DeepEqual(remembered.cluster, fresh.cluster) {
				t.Fatalf("the remembered load is %v, want %v", remembered.cluster, fresh.cluster)
			}
			if _, err := remembered.Place(2, 3); err != nil { // which must not change what is remembered
				t.Fatal(err)
			}
		}
	})
}
