package broker

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestDefaultPartitionLimitRefusesOnlyPastWhatTheNodeAnswers(t *testing.T) {
	t.Parallel()
	r := run(t, testOptions(t.TempDir()))
	limit := int32(r.topics.MaxPartitions())
	for count, want := range map[int32]error{min(limit, 10_001): nil, limit + 1: kerr.PolicyViolation} {
		replies, err := r.admin.ValidateCreateTopics(r.ctx, count, 1, nil, "wide")
		must(t, err)
		if err := replies["wide"].Err; !errors.Is(err, want) {
			t.Errorf("%d partitions give %v, want %v", count, err, want)
		}
	}
	if got, err := r.topics.MaxPartitionsOf(r.cluster.ID()); err != nil || got != int(limit) {
		t.Errorf("the node answers %d and %v, want %d", got, err, limit)
	}
}
