package config

import "testing"

func TestRequestEntriesGrowWithTheCluster(t *testing.T) {
	for _, c := range []struct {
		name, value string
		want        int
	}{
		{"max.partitions", "-1", 2_000_000},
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

func TestPartitionLimitFollowsTheMemoryUnlessItIsSet(t *testing.T) {
	b := Default()
	for memory, want := range map[int64]int{64 << 20: 10_000, 512 << 20: 16_384, 4 << 30: 131_072, 1 << 40: 200_000} {
		if got := b.PartitionLimit(memory); got != want {
			t.Errorf("%d bytes allow %d partitions, want %d", memory, got, want)
		}
	}
	if err := b.Set("max.partitions", "500000"); err != nil || b.PartitionLimit(64<<20) != 500_000 {
		t.Errorf("a limit of 500000 gives %d and %v", b.PartitionLimit(64<<20), err)
	}
}
