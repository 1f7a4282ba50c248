package wire

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// topicSpec takes settings as NAME=VALUE. A bare NAME has a null value.
func topicSpec(name string, partitions int32, replicas int16, settings ...string) kmsg.CreateTopicsRequestTopic {
	spec := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for _, setting := range settings {
		key, value, hasValue := strings.Cut(setting, "=")
		config := kmsg.CreateTopicsRequestTopicConfig{Name: key}
		if hasValue {
			config.Value = &value
		}
		spec.Configs = append(spec.Configs, config)
	}
	return spec
}

func createTopicsRequest(specs ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Topics: specs, TimeoutMillis: int32(waitTimeout.Milliseconds())}
}

func (c *conn) createTopic(spec kmsg.CreateTopicsRequestTopic) kmsg.CreateTopicsResponseTopic {
	c.t.Helper()
	return only(c.t, call[*kmsg.CreateTopicsResponse](c, createTopicsRequest(spec)).Topics)
}

// expectCreateRefused checks that a dry run and a real one fail alike.
func (c *conn) expectCreateRefused(what string, spec kmsg.CreateTopicsRequestTopic, want code) {
	c.t.Helper()
	for _, validateOnly := range []bool{true, false} {
		request := createTopicsRequest(spec)
		request.ValidateOnly = validateOnly
		got := only(c.t, call[*kmsg.CreateTopicsResponse](c, request).Topics)
		equal(c.t, what, code(got.ErrorCode), want)
		if got.ErrorMessage == nil || *got.ErrorMessage == "" {
			c.t.Errorf("%s: no error message", what)
		}
		got.ErrorCode, got.ErrorMessage = 0, nil
		equal(c.t, what, got, kmsg.CreateTopicsResponseTopic{Topic: spec.Topic, NumPartitions: -1, ReplicationFactor: -1})
	}
}

func TestCreateTopicsTakesTraffic(t *testing.T) {
	begin(t).eachVersion(kmsg.CreateTopics, func(t *testing.T, c *conn, version int16) {
		for asked, partitions := range map[int32]int32{3: 3, -1: defaultPartitions} {
			name := freshName()
			got := c.createTopic(topicSpec(name, asked, int16(min(asked, 1))))
			tp := c.readyTopic(name, partitions)
			for index := range partitions {
				equal(t, "first produce", c.produce(tp.partition(index), batchOf(1).bytes()), accepted(0))
			}
			equal(t, "partitions", len(c.describe(name).Partitions), int(partitions))
			got.Configs = nil
			equal(t, "reply", got, kmsg.CreateTopicsResponseTopic{
				Topic: name, TopicID: since(version, 7, tp.id, [16]byte{}),
				NumPartitions: since(version, 5, partitions, -1), ReplicationFactor: since[int16](version, 5, 1, -1),
			})
		}
	})
}

func TestCreateTopicsValidateOnly(t *testing.T) {
	c := begin(t)
	request := createTopicsRequest(topicSpec(freshName(), 3, -1))
	request.ValidateOnly = true
	c.eachVersion(kmsg.CreateTopics, func(t *testing.T, c *conn, version int16) {
		got := only(t, call[*kmsg.CreateTopicsResponse](c, request).Topics)
		equal(t, "code", code(got.ErrorCode), none)
		equal(t, "partitions", got.NumPartitions, since[int32](version, 5, 3, -1))
	})
	c.expectNotCreated(request.Topics[0].Topic)
}

func TestCreateTopicsFailAlone(t *testing.T) {
	c := begin(t)
	good, twice, bad, existing := freshName(), freshName(), freshName(), c.newTopic(1)
	request := createTopicsRequest(topicSpec(twice, 1, 1), topicSpec(bad, 0, 1), topicSpec(good, 1, 1), topicSpec(twice, 2, 1),
		topicSpec(existing.name, 2, 1))
	got := map[string][]code{}
	for _, tp := range call[*kmsg.CreateTopicsResponse](c, request).Topics {
		got[tp.Topic] = append(got[tp.Topic], code(tp.ErrorCode))
	}
	equal(t, "codes", got, map[string][]code{good: {none}, twice: {invalidRequest}, bad: {invalidPartitions}, existing.name: {topicAlreadyExists}})
	c.fill(c.readyTopic(good, 1).partition(0), batchOf(1))
	c.expectNotCreated(twice)
	equal(t, "partitions of the existing topic", len(c.describe(existing.name).Partitions), 1)
}

func TestCreateTopicsRaceHasOneWinner(t *testing.T) {
	c := begin(t)
	request := createTopicsRequest(topicSpec(freshName(), 1, 1))
	racers := []*conn{c.another(), c.another(), c.another(), c.another()}
	for _, r := range racers {
		r.send(request)
	}
	got := map[code]int{}
	for _, r := range racers {
		got[code(only(t, receive[*kmsg.CreateTopicsResponse](r).Topics).ErrorCode)]++
	}
	equal(t, "codes", got, map[code]int{none: 1, topicAlreadyExists: 3})
}

func TestCreateTopicsNames(t *testing.T) {
	c := begin(t)
	for _, name := range illegalNames {
		c.expectCreateRefused(fmt.Sprintf("%q", name), topicSpec(name, 1, 1), invalidTopic)
	}
	base := freshName()
	longest := base + strings.Repeat("x", 249-len(base))
	for _, name := range []string{base + ".a", base + ".A", "..." + base, "-" + base, "__" + base, longest} {
		equal(t, name, code(c.createTopic(topicSpec(name, 1, 1)).ErrorCode), none)
		equal(t, "first produce", c.produce(c.readyTopic(name, 1).partition(0), batchOf(1).bytes()), accepted(0))
	}
	c.expectCreateRefused("existing", topicSpec(base+".a", 1, 1), topicAlreadyExists)
	c.expectCreateRefused("colliding", topicSpec(base+"_a", 1, 1), invalidTopic) // metric names cannot tell . from _
	c.expectCreateRefused("reserved", topicSpec("__cluster_metadata", 1, 1), invalidRequest)
}

func TestCreateTopicsBadCounts(t *testing.T) {
	c := begin(t)
	name := freshName()
	for _, tc := range []struct {
		partitions int32
		replicas   int16
		want       code
	}{
		{0, 1, invalidPartitions},
		{-2, 1, invalidPartitions},
		{math.MaxInt32, 1, policyViolation},
		{1, 0, invalidReplicationFactor},
		{1, -2, invalidReplicationFactor},
		{1, 2, invalidReplicationFactor},
		{0, 0, invalidReplicationFactor},
	} {
		c.expectCreateRefused(fmt.Sprintf("%d partitions, %d replicas", tc.partitions, tc.replicas),
			topicSpec(name, tc.partitions, tc.replicas), tc.want)
	}
	c.expectNotCreated(name)
}

func TestCreateTopicsManualAssignment(t *testing.T) {
	c := begin(t)
	name, node := freshName(), c.nodeID()
	type assignment = kmsg.CreateTopicsRequestTopicReplicaAssignment
	on := func(index int32, nodes ...int32) assignment { return assignment{Partition: index, Replicas: nodes} }
	spec := func(partitions int32, replicas int16, assignments ...assignment) kmsg.CreateTopicsRequestTopic {
		s := topicSpec(name, partitions, replicas)
		s.ReplicaAssignment = assignments
		return s
	}
	c.expectCreateRefused("with a partition count", spec(1, -1, on(0, node)), invalidRequest)
	c.expectCreateRefused("with a replica count", spec(-1, 1, on(0, node)), invalidRequest)
	for what, assignments := range map[string][]assignment{
		"unknown node":    {on(0, node+1)},
		"node twice":      {on(0, node, node)},
		"no nodes":        {on(0)},
		"partition twice": {on(0, node), on(0, node)},
		"not from zero":   {on(1, node)},
		"a gap":           {on(0, node), on(2, node)},
	} {
		c.expectCreateRefused(what, spec(-1, -1, assignments...), invalidReplicaAssignment)
	}
	got := c.createTopic(spec(-1, -1, on(2, node), on(0, node), on(1, node)))
	equal(t, "code", code(got.ErrorCode), none)
	equal(t, "counts", [2]int32{got.NumPartitions, int32(got.ReplicationFactor)}, [2]int32{3, 1})
	c.fill(c.readyTopic(name, 3).partition(2), batchOf(1))
}

func TestCreateTopicsReportsSettings(t *testing.T) {
	c := begin(t)
	settings := []struct{ name, byDefault, chosen string }{
		{"retention.ms", "604800000", "-1"},
		{"retention.bytes", "-1", "5000000000"},
		{"segment.bytes", "1073741824", "52428800"},
		{"segment.ms", "604800000", "60000"},
		{"segment.index.bytes", "10485760", "4096"},
		{"index.interval.bytes", "4096", "0"},
		{"max.message.bytes", "1048588", "2000"},
		{"message.timestamp.type", "CreateTime", "LogAppendTime"},
		{"message.timestamp.before.max.ms", "9223372036854775807", "1000"},
		{"message.timestamp.after.max.ms", "3600000", "9223372036854775807"},
		{"min.insync.replicas", "1", "1"},
		{"cleanup.policy", "delete", "delete"},
		{"compression.type", "producer", "producer"},
	}
	type reported struct {
		Value    string
		Override bool
	}
	report := func(pairs ...string) map[string]reported {
		all := map[string]reported{}
		for _, config := range c.createTopic(topicSpec(freshName(), 1, 1, pairs...)).Configs {
			if config.Value != nil {
				all[config.Name] = reported{*config.Value, kmsg.ConfigSource(config.Source) == kmsg.ConfigSourceDynamicTopicConfig}
			}
		}
		return all
	}
	var pairs []string
	for _, s := range settings {
		pairs = append(pairs, s.name+"="+s.chosen)
	}
	defaults, chosen := report(), report(pairs...)
	for _, s := range settings {
		equal(t, "default "+s.name, defaults[s.name], reported{s.byDefault, false})
		equal(t, "chosen "+s.name, chosen[s.name], reported{s.chosen, true})
	}
}

func TestCreateTopicsBadSettings(t *testing.T) {
	c := begin(t)
	name := freshName()
	for _, setting := range []string{
		"no.such.setting=1", "log.retention.ms=1000", "retention.ms", "retention.ms=", "retention.ms=soon", "retention.ms=-2",
		"retention.ms=1.5", "retention.bytes=9223372036854775808", "segment.bytes=1048575", "segment.bytes=2147483648",
		"segment.ms=0", "segment.index.bytes=3", "index.interval.bytes=-1", "max.message.bytes=-1",
		"message.timestamp.type=createtime", "message.timestamp.before.max.ms=-1", "message.timestamp.after.max.ms=-1",
		"min.insync.replicas=0", "cleanup.policy=shred", "compression.type=brotli",
	} {
		c.expectCreateRefused(setting, topicSpec(name, 1, 1, setting), invalidConfig)
	}
	c.expectNotCreated(name)
}

func TestCreateTopicsAgainStartsEmpty(t *testing.T) {
	c := begin(t)
	old, producerID := c.newPartition("max.message.bytes=200"), c.newProducerID()
	c.play(old, producerID, step{3, 0, 2, accepted(0)}, step{3, 2, 2, accepted(2)})
	c.deleteRecords(old, 3)
	equal(t, "deletion", c.deleteTopic(old.name), none)
	created := c.createTopic(topicSpec(old.name, 2, 1))
	equal(t, "creation", code(created.ErrorCode), none)
	p := c.readyTopic(old.name, 2).partition(0)
	if p.id == old.id {
		t.Error("the new topic has the old id")
	}
	equal(t, "fetch", c.fetchAt(p, 0), read(0, 0))
	equal(t, "fetch by the old id", c.fetchAt(old, 0), unread(unknownTopicID))
	equal(t, "produce by the old id", c.produce(old, batchOf(1).bytes()), refused(unknownTopicID))
	c.play(p, producerID, step{0, 0, 50, accepted(0)}) // neither the old epoch nor the old size limit holds
}
