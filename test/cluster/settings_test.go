//go:build linux

package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"millrace/test/rig"
)

func (c *cluster) alter(via *kgo.Broker, kind kmsg.ConfigResourceType, resource string, op kmsg.IncrementalAlterConfigOp, name, value string) error {
	request := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kind, ResourceName: resource, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{
			Name: name, Op: op,
			Value: &value,
		}}},
	}}
	reply, err := request.RequestWith(c.t.Context(), via)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.Resources[0].ErrorCode)
}

func (tp *topic) setting(node int, name string) (kmsg.DescribeConfigsResponseResourceConfig, error) {
	request := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: tp.name, ConfigNames: []string{name}},
	}}
	reply, err := request.RequestWith(tp.t.Context(), tp.at(node))
	if err != nil || len(reply.Resources[0].Configs) == 0 {
		return kmsg.DescribeConfigsResponseResourceConfig{Value: new("")}, cmp.Or(err, error(kerr.UnknownTopicOrPartition))
	}
	return reply.Resources[0].Configs[0], nil
}

func (tp *topic) produceBytes(client *kgo.Client, size int) error {
	return client.ProduceSync(tp.t.Context(), &kgo.Record{Topic: tp.name, Value: make([]byte, size)}).FirstErr()
}

var uncompressed = kgo.ProducerBatchCompression(kgo.NoCompression())

func TestConcurrentChangesOfSettingsAreAllKept(t *testing.T) {
	const list = "leader.replication.throttled.replicas"
	c := start(t, rig.ClusterOptions{})
	tp := c.create("settings", 1, nil)
	var want []string
	var all errgroup.Group
	for i := range 12 {
		item, via := fmt.Sprint(i, ":1"), c.client(kgo.SeedBrokers(c.Node(i%3 + 1).Addr)).SeedBrokers()[0]
		want = append(want, item)
		all.Go(func() error {
			return c.alter(via, kmsg.ConfigResourceTypeTopic, tp.name, kmsg.IncrementalAlterConfigOpAppend, list, item)
		})
	}
	must(t, all.Wait())
	slices.Sort(want)
	for node := 1; node <= 3; node++ {
		eventually(t, "every node has every change", func() error {
			got, err := tp.setting(node, list)
			return cmp.Or(err, unless(slices.Equal(slices.Sorted(strings.SplitSeq(*got.Value, ",")), want), "node %d has %s", node, *got.Value))
		})
	}
}

func TestBrokersDefaultsReachRunningTopicsAndSurviveARestart(t *testing.T) {
	c := start(t, rig.ClusterOptions{})
	first, second := c.createOn("first", nil, []int32{1}), c.createOn("second", nil, []int32{2})
	must(t, c.alter(c.at(1), kmsg.ConfigResourceTypeBroker, "", kmsg.IncrementalAlterConfigOpSet, "message.max.bytes", "1000"))
	must(t, c.alter(c.at(2), kmsg.ConfigResourceTypeBroker, "2", kmsg.IncrementalAlterConfigOpSet, "message.max.bytes", "3000"))
	for restarted := range 2 {
		client := c.client(uncompressed)
		if err := first.produceBytes(client, 2000); !errors.Is(err, kerr.MessageTooLarge) {
			t.Fatalf("over the cluster's limit: %v", err)
		}
		must(t, second.produceBytes(client, 2000))
		if got, err := second.setting(2, "max.message.bytes"); err != nil || got.Source != kmsg.ConfigSourceDynamicBrokerConfig {
			t.Fatalf("got %+v, %v", got, err)
		}
		if restarted == 0 {
			c.stop(1, 2, 3)
			c.run(1, 2, 3)
		}
	}
}

func TestALowerRetentionWorksAtTheFloorOfFreeSpace(t *testing.T) {
	c := start(t, with(settings{"log.retention.check.interval.ms": "50", "log.sync.interval.ms": "50"}))
	tp := c.create("full", 1, nil)
	must(t, tp.produceBytes(c.client(), 100))
	c.stop(1, 2, 3)
	t.Setenv("MILLRACE_DISK_MIN_FREE_BYTES", "1000000000000000000")
	c.run(1, 2, 3)
	if written := tp.fill(0); written > 0 {
		t.Fatalf("%d batches were taken below the floor", written)
	}
	eventually(t, "the retention is lowered", func() error {
		return c.alter(c.at(1), kmsg.ConfigResourceTypeTopic, tp.name, kmsg.IncrementalAlterConfigOpSet, "retention.ms", "1")
	})
	admin := kadm.NewClient(c.client())
	eventually(t, "the record is deleted", func() error {
		starts, err := admin.ListStartOffsets(t.Context(), tp.name)
		first, _ := starts.Lookup(tp.name, 0)
		return cmp.Or(err, unless(first.Offset == 1, "the log starts at %+v", first))
	})
}

func TestThrottlesHoldCatchUpBackUntilTheyAreCleared(t *testing.T) {
	const records = 20
	c := start(t, with(fixedLeaders))
	free := c.createOn("free", nil, []int32{1, 2, 3})
	sides := map[string]*topic{
		"leader":   c.createOn("leader", settings{"leader.replication.throttled.replicas": "0:1"}, []int32{1, 2, 3}),
		"follower": c.createOn("follower", settings{"follower.replication.throttled.replicas": "0:3"}, []int32{1, 2, 3}),
	}
	throttle := func(op kmsg.IncrementalAlterConfigOp) {
		must(t, c.alter(c.at(1), kmsg.ConfigResourceTypeBroker, "1", op, "leader.replication.throttled.rate", "1"))
		must(t, c.alter(c.at(3), kmsg.ConfigResourceTypeBroker, "3", op, "follower.replication.throttled.rate", "1"))
	}
	throttle(kmsg.IncrementalAlterConfigOpSet)
	c.stop(3)
	client := c.client(uncompressed)
	for range records {
		must(t, errors.Join(free.produceBytes(client, 500_000), sides["leader"].produceBytes(client, 500_000),
			sides["follower"].produceBytes(client, 500_000)))
	}
	c.launch(3)
	free.awaitSameReplicas(0, records)
	for side, tp := range sides {
		if tp.compareReplicas(0, []int32{1, 3}, records) == nil {
			t.Errorf("the %s's throttle had no effect", side)
		}
	}
	throttle(kmsg.IncrementalAlterConfigOpDelete)
	for _, tp := range sides {
		tp.awaitSameReplicas(0, records)
	}
}
