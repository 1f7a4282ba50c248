package topicadmin

import (
	"slices"
	"testing"

	"millrace/broker/metadata"
)

func TestRefusedBatchIsTriedTopicByTopic(t *testing.T) {
	for _, c := range []struct {
		version    int
		refused    bool
		wantAlone  []int
		wantShared int
	}{
		{metadata.DurableVersion, false, nil, 2},
		{metadata.DurableVersion, true, []int{1, 2}, 2},
		{metadata.DurableVersion - 1, false, []int{1, 2}, 0},
	} {
		var alone []int
		shared := 0
		together := func(some []int) bool {
			shared += len(some)
			return c.refused
		}
		inBatches(&metadata.State{Version: c.version}, []int{1, 2}, together, func(i int) { alone = append(alone, i) })
		if !slices.Equal(alone, c.wantAlone) || shared != c.wantShared {
			t.Errorf("%+v: %d went together and %v alone", c, shared, alone)
		}
	}
}
