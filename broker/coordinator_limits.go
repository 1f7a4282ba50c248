package broker

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// shareOf is what each partition of a coordinator's topic may hold of a limit for the cluster.
func shareOf(limit int, topics groupTopics, name string) int {
	t, _ := topics.ByName(name)
	return (limit-1)/max(1, int(t.Partitions)) + 1
}

// reportFull names the setting behind the refusal of a transactional id, since the reply has no room for a message.
func (b *Broker) reportFull(response kmsg.Response) {
	if r, ok := response.(*kmsg.InitProducerIDResponse); ok && r.ErrorCode == kerr.PolicyViolation.Code {
		b.noisy.Warn().Msgf("refusing a new transactional id; max.transactional.ids is %d", b.config.Limits.MaxTransactionalIDs)
	}
}

// reportGroupLimit does the same for a group.
func (b *Broker) reportGroupLimit(id string, response kmsg.Response) {
	report := func(format string, limits ...any) {
		b.noisy.Warn().Str("group", fmt.Sprintf("%.249s", id)).Msgf(format, limits...)
	}
	settings := &b.config.Groups
	switch groupLimitCode(response) {
	case kerr.PolicyViolation.Code:
		report("refusing a new group; max.groups is %d", b.config.Limits.MaxGroups)
	case kerr.GroupMaxSizeReached.Code:
		report("refusing a member; group.max.size is %d, and group.consumer.max.size is %d", settings.MaxSize, settings.ConsumerMaxSize)
	case kerr.MessageTooLarge.Code:
		report("refusing a group's subscriptions or assignments; group.max.bytes is %d", settings.MaxBytes)
	case kerr.InvalidCommitOffsetSize.Code:
		report("refusing a commit of offsets; group.max.bytes is %d", settings.MaxBytes)
	}
}

// groupLimitCode is the code with which a reply would report a limit. In a commit's reply, partitions that do not
// exist come first, so the last partition of each topic is looked at.
func groupLimitCode(response kmsg.Response) int16 {
	ofLimit := func(code int16) bool {
		return code == kerr.PolicyViolation.Code || code == kerr.InvalidCommitOffsetSize.Code
	}
	switch r := response.(type) {
	case *kmsg.JoinGroupResponse:
		return r.ErrorCode
	case *kmsg.SyncGroupResponse:
		return r.ErrorCode
	case *kmsg.ConsumerGroupHeartbeatResponse:
		return r.ErrorCode
	case *kmsg.OffsetCommitResponse:
		for _, t := range r.Topics {
			if n := len(t.Partitions); n > 0 && ofLimit(t.Partitions[n-1].ErrorCode) {
				return t.Partitions[n-1].ErrorCode
			}
		}
	case *kmsg.TxnOffsetCommitResponse:
		for _, t := range r.Topics {
			if n := len(t.Partitions); n > 0 && ofLimit(t.Partitions[n-1].ErrorCode) {
				return t.Partitions[n-1].ErrorCode
			}
		}
	}
	return 0
}
