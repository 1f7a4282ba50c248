package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

const (
	findCoordinatorVersion = 3
	offsetCommitVersion    = 8
	offsetFetchVersion     = 7
)

// Commit has each of some groups commit all of the topic's partitions over and over, on a connection of
// its own, and returns the requests answered per second. The topic's broker must be the only one.
func (t *Topic) Commit(ctx context.Context, groups int, duration time.Duration) (perSecond float64, err error) {
	name := func(i int) string { return fmt.Sprint(t.Name, "-committer-", i) }
	for i := range groups {
		if err := t.whenReady(ctx, t.Addr, func(c *conn) error { return t.awaitCoordinator(c, name(i)) }); err != nil {
			return 0, fmt.Errorf("find a coordinator: %w", err)
		}
	}
	commits, start := make([]int64, groups), time.Now()
	var all errgroup.Group
	for i := range groups {
		all.Go(func() error {
			return t.once(ctx, t.Addr, func(c *conn) (err error) {
				for err == nil && time.Since(start) < duration {
					commits[i]++
					err = t.commit(c, name(i), commits[i])
				}
				return err
			})
		})
	}
	err = all.Wait()
	elapsed := time.Since(start)
	for i := 0; err == nil && i < groups; i++ {
		perSecond += float64(commits[i]) / elapsed.Seconds()
		err = t.once(ctx, t.Addr, func(c *conn) error { return t.checkCommitted(c, name(i), commits[i]) })
	}
	return perSecond, err
}

func (t *Topic) awaitCoordinator(c *conn, group string) error {
	reply, err := call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{Version: findCoordinatorVersion, CoordinatorKey: group})
	if err = errors.Join(err, kerr.ErrorForCode(reply.ErrorCode)); err != nil {
		return err
	}
	return t.commit(c, group, 0)
}

func (t *Topic) commit(c *conn, group string, offset int64) error {
	topic := kmsg.OffsetCommitRequestTopic{Topic: t.Name, Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, t.Partitions)}
	for i := range topic.Partitions {
		topic.Partitions[i] = kmsg.OffsetCommitRequestTopicPartition{Partition: int32(i), Offset: offset, LeaderEpoch: -1}
	}
	request := &kmsg.OffsetCommitRequest{
		Version: offsetCommitVersion, Group: group, Generation: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{topic},
	}
	reply, err := call[*kmsg.OffsetCommitResponse](c, request)
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				return fmt.Errorf("commit in group %s: %w", group, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
	return err
}

func (t *Topic) checkCommitted(c *conn, group string, offset int64) error {
	reply, err := call[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{Version: offsetFetchVersion, Group: group})
	right := 0
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			if p.Offset == offset {
				right++
			}
		}
	}
	if err == nil && right != t.Partitions {
		return fmt.Errorf("group %s committed offset %d, and has it in %d of %d partitions", group, offset, right, t.Partitions)
	}
	return err
}
