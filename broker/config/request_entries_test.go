package config

import "testing"

func TestRequestEntriesGrowWithTheCluster(t *testing.T) {
	for _, c := range []struct {
		name, value string
		want        int
	}{
		{"max.partitions", "10", 1_000_000},
		{"max.partitions", "300000", 3_000_000},
		{"max.groups", "2000000", 4_000_000},
		{"request.max.entries", "7", 7},
	} {
		b := Default()
		if err := b.Set(c.name, c.value); err != nil || b.MaxRequestEntries() != c.want {
			t.Errorf("%s=%s gives %d and %v, want %d", c.name, c.value, b.MaxRequestEntries(), err, c.want)
		}
	}
}
