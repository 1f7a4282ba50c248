package groups

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/console/client"
	"millrace/broker/console/webapi"
	"millrace/broker/lag"
	"millrace/internal/position"
	"millrace/internal/units"
)

// resetPlan is the preview of a reset. The page sends it back to apply it, so nothing is worked out a second time.
type resetPlan struct {
	Group  string       `json:"group"`
	Topics []topicReset `json:"topics"`
}

type topicReset struct {
	client.TopicIdentity
	Partitions []partitionReset `json:"partitions"`
}

// partitionReset has its offsets as strings, since JavaScript's numbers have too few bits.
type partitionReset struct {
	Partition int32 `json:"partition"`
	Previous  int64 `json:"previous,string"` // or lag.NoCommit
	Offset    int64 `json:"offset,string"`
	End       int64 `json:"end,string"`
}

// resetTarget is a position, or a time with the position for partitions that have nothing so late.
type resetTarget struct {
	at        position.Position
	time      *time.Time
	topic     string // empty for all in which the group has offsets
	partition int64  // negative for all
}

func parseResetTarget(r *http.Request) (target resetTarget, err error) {
	query := r.URL.Query()
	target.topic = query.Get("topic")
	if target.partition, err = webapi.Number(r, "partition", -1, math.MaxInt32); err != nil {
		return target, err
	}
	at, isPosition := position.Parse(query.Get("to"))
	switch {
	case query.Has("time"):
		when, err := units.ParseTime(query.Get("time"), time.Now())
		if err != nil {
			return target, webapi.Failf(http.StatusBadRequest, "the time is %q; %v", query.Get("time"), err)
		}
		at, target.time = position.AtEnd, &when
	case !isPosition:
		return target, webapi.Failf(http.StatusBadRequest, "%q is not start, end or an offset", query.Get("to"))
	}
	target.at = at
	if target.topic == "" && (at >= 0 || target.partition >= 0) {
		return target, webapi.Failf(http.StatusBadRequest, "partition numbers and offsets belong to one topic; name it")
	}
	return target, nil
}

func groupSubject(name string) string { return fmt.Sprintf("group %q", name) }

// needRead checks before anything is sent. OffsetCommit would set the topics that are allowed and refuse only the rest.
func (a API) needRead(ctx context.Context, kind acl.Kind, name string) error {
	if allowed, err := a.May(ctx, acl.Read, kind, name); !allowed {
		return cmp.Or(err, webapi.Failf(http.StatusForbidden,
			"%s %q: the ACLs do not allow this, since a reset needs the right to read", kind, name))
	}
	return nil
}

// idleGroup is a group without members.
type idleGroup struct {
	groupRow
	offsets map[lag.Partition]int64 // committed, or a share group's start offsets
}

func (g idleGroup) offsetIn(topic string, partition int32) int64 {
	if offset, has := g.offsets[lag.Partition{Topic: topic, Number: partition}]; has {
		return offset
	}
	return lag.NoCommit
}

func hasMembers(group string) error {
	return webapi.Failf(http.StatusConflict, "%s has members, which would go on from their own offsets; stop them first", groupSubject(group))
}

func (a API) findIdleGroup(ctx context.Context, name string) (g idleGroup, err error) {
	if err := a.needRead(ctx, acl.Group, name); err != nil {
		return g, err
	}
	if g.groupRow, err = a.findGroup(ctx, name); err != nil {
		return g, err
	}
	if g.State != "Empty" {
		return g, hasMembers(name)
	}
	known := false
	if isShare(g.groupRow) {
		backlogs, _ := a.backlogsOf(ctx, []groupRow{g.groupRow})
		_, known = backlogs[name]
		g.offsets = map[lag.Partition]int64{}
		for _, row := range backlogs[name] {
			g.offsets[row.Partition] = row.Committed
		}
	} else {
		committed, _ := a.committedBy(ctx, []groupRow{g.groupRow})
		g.offsets, known = committed[name]
	}
	if !known {
		return g, webapi.Failf(http.StatusServiceUnavailable, "the coordinator of %s did not give its offsets", groupSubject(name))
	}
	return g, nil
}

// topicLogs is a topic with the range of each partition.
type topicLogs struct {
	kmsg.MetadataResponseTopic
	logs []lag.Log
}

func (t topicLogs) rangeOf(partition int32) (position.Range, error) {
	at := client.Partition{Topic: *t.Topic, Number: partition}
	if partition < 0 || int(partition) >= min(len(t.Partitions), len(t.logs)) {
		return position.Range{}, webapi.Failf(http.StatusNotFound, "%s does not exist", at)
	}
	l := t.logs[partition]
	if l.End == lag.Unknown {
		return position.Range{}, webapi.Failf(http.StatusServiceUnavailable, "the leader of %s does not answer", at)
	}
	return position.Range{Partition: partition, Start: l.Start, End: l.End}, nil
}

func (a API) logsForReset(ctx context.Context, topic string) (t topicLogs, err error) {
	if err := a.needRead(ctx, acl.Topic, topic); err != nil {
		return t, err
	}
	if t.MetadataResponseTopic, _, err = a.DescribeTopic(ctx, topic); err != nil {
		return t, err
	}
	logs, warnings := a.logsOf(ctx, map[string]bool{topic: true})
	if t.logs = logs[topic]; t.logs == nil && len(warnings) > 0 {
		return t, webapi.Failf(http.StatusServiceUnavailable, "%s: %s", client.TopicSubject(topic), warnings[0])
	}
	return t, nil
}

// PlanReset previews a reset, and changes nothing.
func (a API) PlanReset(ctx context.Context, r *http.Request) (plan resetPlan, err error) {
	target, err := parseResetTarget(r)
	if err != nil {
		return plan, err
	}
	g, err := a.findIdleGroup(ctx, r.URL.Query().Get("group"))
	if err != nil {
		return plan, err
	}
	topics := map[string]bool{}
	for p := range g.offsets {
		topics[p.Topic] = true
	}
	if target.topic != "" {
		topics = map[string]bool{target.topic: true}
	}
	if len(topics) == 0 {
		return plan, webapi.Failf(http.StatusBadRequest, "%s has no offsets that you may see; name a topic", groupSubject(g.Name))
	}
	plan.Group = g.Name
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		planned, err := a.planTopic(ctx, g, topic, target)
		if err != nil {
			return plan, err
		}
		plan.Topics = append(plan.Topics, planned)
	}
	return plan, nil
}

func (a API) planTopic(ctx context.Context, g idleGroup, topic string, target resetTarget) (plan topicReset, err error) {
	t, err := a.logsForReset(ctx, topic)
	if err != nil {
		return plan, err
	}
	var chosen []int32
	leaders := map[client.Partition]int32{}
	for _, p := range t.Partitions {
		if target.partition < 0 || target.partition == int64(p.Partition) {
			chosen, leaders[client.Partition{Topic: topic, Number: p.Partition}] = append(chosen, p.Partition), p.Leader
		}
	}
	if chosen == nil {
		return plan, webapi.Failf(http.StatusNotFound, "%s does not exist", client.Partition{Topic: topic, Number: int32(target.partition)})
	}
	var atTime map[client.Partition]int64
	if target.time != nil {
		atTime, _ = a.OffsetsAt(ctx, leaders, max(target.time.UnixMilli(), 0), client.ReadUncommitted) // negative times have other meanings
	}
	plan.TopicIdentity = client.IdentityOf(t.MetadataResponseTopic)
	for _, partition := range chosen {
		held, err := t.rangeOf(partition)
		if err != nil {
			return plan, err
		}
		found, answered := atTime[client.Partition{Topic: topic, Number: partition}]
		if target.time == nil {
			found = -1
		} else if !answered {
			return plan, webapi.Failf(http.StatusServiceUnavailable, "the leader of %s did not find the time",
				client.Partition{Topic: topic, Number: partition})
		}
		offset, err := held.ResetTo(target.at, found)
		if err != nil {
			return plan, webapi.Failf(http.StatusBadRequest, "%s: %v", client.TopicSubject(topic), err)
		}
		plan.Partitions = append(plan.Partitions, partitionReset{partition, g.offsetIn(topic, partition), offset, max(held.End, offset)})
	}
	return plan, nil
}

// checkCurrent refuses a preview that no longer describes what applying it would do. A partition that is already at its
// new offset passes, so that a reset whose reply was lost can be sent again.
func (a API) checkCurrent(ctx context.Context, g idleGroup, plan topicReset) error {
	t, err := a.logsForReset(ctx, plan.Topic)
	if err == nil {
		err = plan.Check(t.MetadataResponseTopic)
	}
	if err != nil {
		return err
	}
	for _, p := range plan.Partitions {
		held, err := t.rangeOf(p.Partition)
		at, now := client.Partition{Topic: plan.Topic, Number: p.Partition}, g.offsetIn(plan.Topic, p.Partition)
		switch {
		case err != nil:
			return err
		case now != p.Previous && now != p.Offset:
			return webapi.Failf(http.StatusConflict, "the group's offset in %s has changed since the preview; preview it again", at)
		case p.Offset < held.Start || p.Offset > held.End:
			return webapi.Failf(http.StatusConflict, "%s no longer has offset %d; preview it again", at, p.Offset)
		}
	}
	return nil
}

// Reset applies a plan from PlanReset, if it is still current.
func (a API) Reset(ctx context.Context, r *http.Request) (webapi.Done, error) {
	plan, err := webapi.Body[resetPlan](r)
	if err != nil {
		return webapi.Done{}, err
	}
	if len(plan.Topics) == 0 || slices.ContainsFunc(plan.Topics, func(t topicReset) bool { return len(t.Partitions) == 0 }) {
		return webapi.Done{}, webapi.Failf(http.StatusBadRequest, "the reset names no partition")
	}
	g, err := a.findIdleGroup(ctx, plan.Group)
	for i := 0; err == nil && i < len(plan.Topics); i++ {
		err = a.checkCurrent(ctx, g, plan.Topics[i])
	}
	if err != nil {
		return webapi.Done{}, err
	}
	set := a.commitOffsets
	if isShare(g.groupRow) {
		set = a.setStartOffsets
	}
	codes, err := set(ctx, g.Coordinator, plan)
	if err != nil {
		return webapi.Done{}, err
	}
	return webapi.Done{}, resetError(plan.Group, codes)
}

// resetError takes each partition's error code. It gives a status below 500 only if no offset was set.
func resetError(group string, codes []int16) error {
	failed := slices.DeleteFunc(slices.Clone(codes), func(code int16) bool { return code == 0 })
	switch {
	case len(failed) == 0:
		return nil
	case len(failed) < len(codes):
		return webapi.Failf(http.StatusInternalServerError, "only %d of %d offsets were set; %v",
			len(codes)-len(failed), len(codes), client.KafkaError(failed[0], nil, groupSubject(group)))
	case failed[0] == kerr.UnknownMemberID.Code || failed[0] == kerr.NonEmptyGroup.Code:
		return hasMembers(group)
	}
	return client.KafkaError(failed[0], nil, groupSubject(group))
}

// commitOffsets audits the reset itself, since OffsetCommit is every consumer's routine and is not audited.
func (a API) commitOffsets(ctx context.Context, coordinator int32, plan resetPlan) (codes []int16, _ error) {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.Generation = plan.Group, -1 // which a group with members refuses
	for _, t := range plan.Topics {
		topic := kmsg.OffsetCommitRequestTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions,
				kmsg.OffsetCommitRequestTopicPartition{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: -1})
		}
		request.Topics = append(request.Topics, topic)
	}
	response, err := client.Ask[*kmsg.OffsetCommitResponse](ctx, a.Client, coordinator, request)
	if err == nil {
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				codes = append(codes, p.ErrorCode)
			}
		}
	}
	var doubt error
	if failure := cmp.Or(err, resetError(plan.Group, codes)); failure != nil {
		if webapi.StatusOf(failure) < http.StatusInternalServerError {
			return codes, nil
		}
		doubt = fmt.Errorf("%w: %w", kerr.RequestTimedOut, failure)
	}
	for _, t := range plan.Topics {
		a.AuditChange(ctx, acl.Group, plan.Group, t.String(), doubt)
	}
	return codes, err
}

// String has the previous offsets, so that the audit log tells how to undo a reset.
func (t topicReset) String() string {
	moves := make([]string, len(t.Partitions))
	for i, p := range t.Partitions {
		moves[i] = fmt.Sprintf("partition %d from %d to %d", p.Partition, p.Previous, p.Offset)
	}
	return fmt.Sprintf("reset the offsets of %s: %s", t.Topic, strings.Join(moves, ", "))
}

func (a API) setStartOffsets(ctx context.Context, coordinator int32, plan resetPlan) (codes []int16, _ error) {
	request := &kmsg.AlterShareGroupOffsetsRequest{GroupID: plan.Group}
	for _, t := range plan.Topics {
		topic := kmsg.AlterShareGroupOffsetsRequestTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions,
				kmsg.AlterShareGroupOffsetsRequestTopicPartition{Partition: p.Partition, StartOffset: p.Offset})
		}
		request.Topics = append(request.Topics, topic)
	}
	response, err := client.Ask[*kmsg.AlterShareGroupOffsetsResponse](ctx, a.Client, coordinator, request)
	if err != nil {
		return nil, err
	}
	if response.ErrorCode != 0 {
		return []int16{response.ErrorCode}, nil
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			codes = append(codes, p.ErrorCode)
		}
	}
	return codes, nil
}
