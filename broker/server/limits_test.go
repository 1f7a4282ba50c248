package server

import "testing"

func TestDefaultConnectionsLeaveDescriptorsAndMemory(t *testing.T) {
	for _, c := range []struct{ descriptors, segments, mebibytes, want int }{
		{1024, 612, 4096, 309}, {20_000, 12_000, 512, 6976}, {1 << 20, 16_000, 512, 8192}, {1024, 5000, 512, 192},
	} {
		if got := defaultMaxConnections(c.descriptors, c.segments, int64(c.mebibytes)<<20); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestOnlyAClientThatIsSlowWhileOthersWaitIsReset(t *testing.T) {
	for _, c := range []struct {
		step, wanted int64
		reset        bool
	}{{1, 0, false}, {1, 1000, true}, {100, 1000, false}, {0, 0, true}} {
		var p progress
		reset := false
		for i := range int64(10) {
			reset = reset || p.check(1, uint64(i*c.step), c.wanted, 4*stallCheckInterval) != ""
		}
		if reset != c.reset {
			t.Errorf("%+v: got %v", c, reset)
		}
	}
}
