package broker

import (
	"context"
	"errors"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/config"
	"millrace/broker/group"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/placement"
	"millrace/protocol"
)

// The kinds of key that FindCoordinator takes.
const (
	groupKey = iota
	transactionKey
	shareKey
)

var (
	errNoShareGroups = protocol.Errorf(kerr.CoordinatorNotAvailable, "Millrace has no share groups")
	errNoCoordinator = protocol.Errorf(kerr.CoordinatorNotAvailable, "the coordinator's partition has no leader")
)

// findCoordinator waits a little for a coordinator that is being created or elected, where Kafka
// has the client ask again.
func (c *conn) findCoordinator(request *kmsg.FindCoordinatorRequest, response *kmsg.FindCoordinatorResponse) {
	ctx, cancel := c.within(autoCreateMillis)
	defer cancel()
	keys := request.CoordinatorKeys
	if request.Version < 4 {
		keys = []string{request.CoordinatorKey}
	}
	topic := sync.OnceValues(func() (*partition.Topic, error) { return c.coordinatorTopic(ctx, request) }) // a denied client creates none
	for _, key := range keys {
		var t *partition.Topic
		e, err := endpoint{node: -1, port: -1}, c.mayFind(request, key)
		if err == nil {
			t, err = topic()
		}
		if err == nil {
			e, err = c.awaitCoordinator(ctx, t, group.PartitionOf(key, int32(len(t.Partitions))))
		}
		found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: e.node, Host: e.host, Port: e.port}
		if found.ErrorCode, found.ErrorMessage = describe(err); err == nil {
			found.ErrorMessage = new("")
		}
		response.Coordinators = append(response.Coordinators, found)
	}
	if request.Version < 4 {
		found := response.Coordinators[0]
		if response.ErrorCode, response.ErrorMessage = found.ErrorCode, found.ErrorMessage; found.ErrorCode == 0 {
			response.ErrorMessage = new("NONE") // as Kafka words it
		}
		response.NodeID, response.Host, response.Port = found.NodeID, found.Host, found.Port
	}
}

func (c *conn) mayFind(request *kmsg.FindCoordinatorRequest, key string) error {
	switch kind := request.CoordinatorType; {
	case kind == groupKey:
		return c.require(groupDescribe, key)
	case kind == transactionKey:
		return c.require(txnDescribe, key)
	case kind == shareKey && request.Version >= 6:
		return c.require(clusterAction, acl.ClusterName)
	default:
		return nil // it is refused as invalid
	}
}

func (c *conn) coordinatorTopic(ctx context.Context, request *kmsg.FindCoordinatorRequest) (*partition.Topic, error) {
	switch kind := request.CoordinatorType; {
	case kind == groupKey:
		return c.internalTopic(ctx, metadata.OffsetsTopic)
	case kind == transactionKey:
		return c.internalTopic(ctx, metadata.TransactionsTopic)
	case kind == shareKey && request.Version >= 6:
		c.noisy.Warn().Str("clientId", c.request.ClientID()).Msg("a client asked for a coordinator: " + errNoShareGroups.Error())
		return nil, errNoShareGroups
	default:
		return nil, protocol.Errorf(kerr.InvalidRequest, "version %d has no key type %d", request.Version, kind)
	}
}

func (c *conn) awaitCoordinator(ctx context.Context, t *partition.Topic, number int32) (endpoint, error) {
	for began := time.Now(); ; time.Sleep(max(leaderPoll, time.Since(began)/16)) {
		if e, _, known := c.leaderOf(t, number); known && e.up {
			return e, nil
		}
		if ctx.Err() != nil {
			return endpoint{node: -1, port: -1}, errNoCoordinator
		}
	}
}

func (b *Broker) internalSettings(topic string) config.InternalTopic {
	if topic == metadata.TransactionsTopic {
		return b.config.Transactions.InternalTopic
	}
	return b.config.Groups.InternalTopic
}

// internalTopic creates the topic if it is missing.
func (b *Broker) internalTopic(ctx context.Context, name string) (*partition.Topic, error) {
	if t := b.partitions.View().Topic(name); t != nil {
		return t, nil
	}
	err := metadata.ErrStale
	for errors.Is(err, metadata.ErrStale) {
		err = b.createInternalTopic(ctx, name)
	}
	b.reconcile(ctx)
	if t := b.partitions.View().Topic(name); t != nil {
		return t, nil
	}
	b.noisy.Warn().Err(err).Msg("cannot create " + name + " yet, so it has no coordinators")
	return nil, errNoCoordinator
}

// createInternalTopic is exempt from max.partitions, or a full cluster could never have a group or a transaction.
func (b *Broker) createInternalTopic(ctx context.Context, name string) (err error) {
	state, settings := b.controller.State(), b.internalSettings(name)
	if err := state.CheckNewName(name); err != nil {
		return err
	}
	t := metadata.Topic{Name: name, ID: randomID(), Settings: map[string]string{
		"cleanup.policy": "compact", "compression.type": "producer", "segment.bytes": strconv.FormatInt(settings.SegmentBytes, 10),
	}}
	if name == metadata.TransactionsTopic {
		// After losing its tail a coordinator would give an epoch out again. Partitions, flushed ones too,
		// would then take the new producer's batches for repeats, and acknowledge them unstored.
		t.Settings["flush.messages"] = "1"
	}
	factor := placement.FactorUpTo(state, settings.ReplicationFactor)
	if t.Partitions, err = placement.NewPlanner(state, nil, b.isSound).Place(settings.Partitions, factor); err != nil {
		return err
	}
	command := metadata.Command{CreateTopic: &metadata.CreateTopic{Topic: t, MaxPartitions: math.MaxInt32}}
	if err := b.proposePartitions(ctx, command, t.Partitions); err != nil {
		return err
	}
	b.logger.Info().Str("topic", t.Name).Int("partitions", len(t.Partitions)).Msg("created a topic")
	b.warnOfPair(t.Name, factor)
	return nil
}
