package load

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Topic is a topic, and once created, where its leaders are.
type Topic struct {
	Addr       string // of any broker
	Name       string
	Partitions int
	Replicas   int
	Settings   map[string]string
	TLS        *tls.Config // nil for plaintext; the real clients here do not use it

	leaders []leader
}

// leader is a broker and the partitions that it leads.
type leader struct {
	id         int32
	addr       string
	partitions []int32
}

// Create makes the topic and returns once every partition serves. It waits for a broker that is
// still starting.
func (t *Topic) Create(ctx context.Context) error {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = t.Name, int32(t.Partitions), int16(t.Replicas)
	for name, value := range t.Settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Version, request.Topics = createTopicsVersion, []kmsg.CreateTopicsRequestTopic{topic}
	err := t.whenReady(ctx, t.Addr, func(c *conn) error {
		reply, err := call[*kmsg.CreateTopicsResponse](c, request)
		for _, topic := range reply.Topics {
			err = errors.Join(err, kerr.ErrorForCode(topic.ErrorCode))
		}
		return err
	})
	if err == nil {
		err = t.whenReady(ctx, t.Addr, t.findLeaders)
	}
	if err == nil {
		err = t.AwaitServing(ctx)
	}
	if err != nil {
		return fmt.Errorf("create topic %s: %w", t.Name, err)
	}
	return nil
}

// AwaitServing returns once every partition serves on the leader that it was created with.
func (t *Topic) AwaitServing(ctx context.Context) error {
	for _, l := range t.leaders {
		if err := t.whenReady(ctx, l.addr, func(c *conn) error { return t.checkLeader(c, l) }); err != nil {
			return err
		}
	}
	return nil
}

// metadata fails unless the reply has all of the topic's partitions.
func (t *Topic) metadata(c *conn) (*kmsg.MetadataResponse, error) {
	request := &kmsg.MetadataRequest{Version: metadataVersion, Topics: []kmsg.MetadataRequestTopic{{Topic: &t.Name}}}
	reply, err := call[*kmsg.MetadataResponse](c, request)
	if err == nil && (len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != t.Partitions) {
		err = kerr.UnknownTopicOrPartition
	}
	return reply, err
}

// findLeaders insists on full replica sets under their preferred leaders, so that the load is even
// and no leader is about to move.
func (t *Topic) findLeaders(c *conn) error {
	reply, err := t.metadata(c)
	if err != nil {
		return err
	}
	addrs, led := map[int32]string{}, map[int32][]int32{}
	for _, b := range reply.Brokers {
		addrs[b.NodeID] = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
	}
	for _, p := range reply.Topics[0].Partitions {
		if addrs[p.Leader] == "" || len(p.ISR) != t.Replicas || slices.Index(p.Replicas, p.Leader) != 0 {
			return fmt.Errorf("partition %d has leader %d, replicas %v and in-sync replicas %v: %w",
				p.Partition, p.Leader, p.Replicas, p.ISR, kerr.PreferredLeaderNotAvailable)
		}
		led[p.Leader] = append(led[p.Leader], p.Partition)
	}
	for _, id := range slices.Sorted(maps.Keys(led)) {
		slices.Sort(led[id])
		t.leaders = append(t.leaders, leader{id: id, addr: addrs[id], partitions: led[id]})
	}
	return nil
}

// Leader is the id of the broker that led a partition when the topic was created.
func (t *Topic) Leader(partition int32) int {
	i := slices.IndexFunc(t.leaders, func(l leader) bool { return slices.Contains(l.partitions, partition) })
	return int(t.leaders[i].id)
}

// checkLeader asks each partition for its end. Kafka answers CreateTopics, and even Metadata,
// before it has opened the logs.
func (t *Topic) checkLeader(c *conn, l leader) error {
	return t.listOffsets(c, l, latest, func(int32, int64) {})
}

// The timestamps that stand for a log's ends.
const latest, earliest = -1, -2

func (t *Topic) listOffsets(c *conn, l leader, timestamp int64, found func(partition int32, offset int64)) error {
	topic := kmsg.NewListOffsetsRequestTopic()
	topic.Topic = t.Name
	for _, i := range l.partitions {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = i, timestamp
		topic.Partitions = append(topic.Partitions, p)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Version, request.Topics = listOffsetsVersion, []kmsg.ListOffsetsRequestTopic{topic}
	reply, err := call[*kmsg.ListOffsetsResponse](c, request)
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				return kerr.ErrorForCode(p.ErrorCode)
			}
			found(p.Partition, p.Offset)
		}
	}
	return err
}

// Starts is each partition's first offset, which is how many records retention has deleted from it.
func (t *Topic) Starts(ctx context.Context) (map[int32]int64, error) {
	starts := map[int32]int64{}
	for _, l := range t.leaders {
		err := t.once(ctx, l.addr, func(c *conn) error {
			return t.listOffsets(c, l, earliest, func(partition int32, offset int64) { starts[partition] = offset })
		})
		if err != nil {
			return nil, err
		}
	}
	return starts, nil
}

// Leaders asks the broker at addr which partitions each broker leads now. Under -1 are those with no
// leader. The count is of partitions that lack an in-sync replica.
func (t *Topic) Leaders(ctx context.Context, addr string) (led map[int][]int32, short int, err error) {
	led = map[int][]int32{}
	err = t.once(ctx, addr, func(c *conn) error {
		reply, err := t.metadata(c)
		if err != nil {
			return err
		}
		for _, p := range reply.Topics[0].Partitions {
			led[int(p.Leader)] = append(led[int(p.Leader)], p.Partition)
			if len(p.ISR) < t.Replicas {
				short++
			}
		}
		return nil
	})
	return led, short, err
}

// Serves fails unless the broker at addr answers for all of the partitions as their leader.
func (t *Topic) Serves(ctx context.Context, addr string, partitions []int32) error {
	return t.once(ctx, addr, func(c *conn) error { return t.checkLeader(c, leader{partitions: partitions}) })
}

// Delete asks for the topic's deletion. The broker may remove the files later.
func (t *Topic) Delete(ctx context.Context) error {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.Version, request.TopicNames = deleteTopicsVersion, []string{t.Name}
	err := t.once(ctx, t.Addr, func(c *conn) error {
		reply, err := call[*kmsg.DeleteTopicsResponse](c, request)
		for _, topic := range reply.Topics {
			err = errors.Join(err, kerr.ErrorForCode(topic.ErrorCode))
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("delete topic %s: %w", t.Name, err)
	}
	return nil
}

// once runs step on a connection of its own.
func (t *Topic) once(ctx context.Context, addr string, step func(*conn) error) error {
	c, err := dial(ctx, addr, t.TLS)
	if err != nil {
		return err
	}
	defer c.close()
	defer context.AfterFunc(ctx, c.close)()
	return step(c)
}

// whenReady repeats step for as long as it fails in the way that a starting broker does.
func (t *Topic) whenReady(ctx context.Context, addr string, step func(*conn) error) error {
	for start := time.Now(); ; {
		err := t.once(ctx, addr, step)
		starting := kerr.IsRetriable(err) || errors.Is(err, syscall.ECONNREFUSED) ||
			errors.Is(err, kerr.InvalidReplicationFactor) // Kafka's broker has not yet joined its controller
		if !starting || time.Since(start) > startTimeout || ctx.Err() != nil {
			return err
		}
		// Pausing for a hundredth of the time so far adds at most 1% to a measured start-up, and
		// takes little CPU from a slow one.
		time.Sleep(max(time.Millisecond, time.Since(start)/100))
	}
}
