package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// shareOf is what each partition of a coordinator's topic may hold of a limit for the cluster.
func shareOf(limit int, topics groupTopics, name string) int {
	t, _ := topics.ByName(name)
	return (limit-1)/max(1, int(t.Partitions)) + 1
}

// reportFull names the setting behind a refusal, since most of these replies have no room for a message.
func (b *Broker) reportFull(response kmsg.Response) {
	full, refused := kerr.PolicyViolation.Code, false
	switch r := response.(type) {
	case *kmsg.InitProducerIDResponse:
		if r.ErrorCode == full {
			b.noisy.Warn().Msgf("refusing a new transactional id; max.transactional.ids is %d", b.config.Limits.MaxTransactionalIDs)
		}
	case *kmsg.JoinGroupResponse:
		refused = r.ErrorCode == full
	case *kmsg.ConsumerGroupHeartbeatResponse:
		refused = r.ErrorCode == full
	case *kmsg.OffsetCommitResponse:
		refused = slices.ContainsFunc(r.Topics, func(t kmsg.OffsetCommitResponseTopic) bool {
			return len(t.Partitions) > 0 && t.Partitions[0].ErrorCode == full
		})
	}
	if refused {
		b.noisy.Warn().Msgf("refusing a new group; max.groups is %d", b.config.Limits.MaxGroups)
	}
}
