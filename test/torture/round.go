//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/torture/history"
)

// round is a few faults on topics of its own, so that a long run is checked as it goes. The cluster
// and its internal topics live on.
type round struct {
	*cluster
	name      string
	topics    []history.Topic
	spared    []int32                // the nodes of the unreplicated topic's partitions
	pairNodes []int32                // where the partitions of two replicas may lie
	pairs     []kadm.PartitionDetail // where they do
	delayers  []*delayer
	gate      gate
	mu        struct {
		sync.Mutex
		events []history.Event
	}
}

func newRound(c *cluster, number int, transactions bool, steps []step) *round {
	spared := sparedNodes(steps)
	r := &round{cluster: c, name: fmt.Sprint("r", number), spared: spared, pairNodes: pairNodes(steps), topics: []history.Topic{
		{Name: "plain", Partitions: 4},
		{Name: "flushed", Partitions: 2, Flushed: true},
		{Name: "compacted", Partitions: 2, Compacted: true},
	}}
	if len(spared) > 0 {
		r.topics = append(r.topics, history.Topic{Name: "lone", Partitions: int32(len(spared)), Unreplicated: true})
	}
	if len(r.pairNodes) >= 2 {
		r.topics = append(r.topics, history.Topic{Name: "pair", Partitions: int32(len(r.pairNodes)), Paired: true})
	}
	if transactions {
		r.topics = append(r.topics,
			history.Topic{Name: "txn", Partitions: 2, Transactional: true},
			history.Topic{Name: "txn-flushed", Partitions: 2, Transactional: true, Flushed: true})
	}
	for i := range r.topics {
		r.topics[i].Name = r.name + "-" + r.topics[i].Name
	}
	return r
}

func (r *round) record(e history.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e.At = time.Now()
	r.mu.events = append(r.mu.events, e)
}

func (r *round) events() []history.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.mu.events)
}

func (r *round) topicNames() (names []string) {
	for _, t := range r.topics {
		names = append(names, t.Name)
	}
	return names
}

func (r *round) play(steps []step, deadline time.Time) history.Verdict {
	err := r.createTopics()
	if err == nil {
		stop := r.startClients()
		err = r.suffer(steps, deadline)
		stop()
	}
	if err == nil {
		err = r.audit()
	}
	if err != nil {
		r.record(history.Event{Op: history.Stuck, Note: err.Error()})
	}
	return history.Check(history.History{Topics: r.topics, Events: r.events()})
}

func (r *round) suffer(steps []step, deadline time.Time) error {
	if err := r.awaitProgress(); err != nil {
		return err
	}
	for _, s := range steps {
		if time.Now().After(deadline) {
			break
		}
		if err := r.take(s); err != nil {
			return fmt.Errorf("at %s: %w", s.name, err)
		}
	}
	r.record(history.Event{Op: history.Healed})
	if err := r.settle(); err != nil {
		return err
	}
	return r.awaitProgress()
}

func (r *round) take(s step) error {
	time.Sleep(s.lull)
	err := r.checkAlive()
	if err == nil && s.class >= takesCopy {
		err = r.settle()
	}
	if err == nil && s.class >= takesCopy && s.mounts {
		err = r.locatePairs()
	}
	endCompanion := nothing
	if err == nil && s.amid != nil {
		endCompanion, err = r.inject(*s.amid)
		time.Sleep(s.amid.lull)
	}
	if err != nil {
		return err
	}
	end, err := r.inject(s)
	if err != nil {
		return err
	}
	time.Sleep(s.hold)
	r.record(history.Event{Op: history.Fault, Note: "ending " + s.name})
	return errors.Join(endCompanion(), end())
}

func (r *round) inject(s step) (end func() error, err error) {
	note := fmt.Sprint(s.name, " ", s.nodes)
	say("%s", note)
	r.record(history.Event{Op: history.Fault, Note: note})
	r.injected[s.name]++
	return s.begin(r, s)
}

// awaitProgress waits until each partition that can has taken a new write, and the group has committed.
func (r *round) awaitProgress() error {
	since := time.Now()
	return await("every client is at work", func() error {
		type sign struct {
			op history.Op
			history.Partition
		}
		seen := map[sign]bool{}
		for _, e := range r.events() {
			if e.Began.After(since) && (e.Outcome == history.OK || e.Op == history.Resume) {
				seen[sign{e.Op, e.Partition}] = true
			}
		}
		due := []sign{{history.Commit, history.Partition{Topic: r.topics[0].Name}}, {history.Resume, history.Partition{Topic: r.topics[0].Name}}}
		for _, t := range r.topics {
			for number := range t.Partitions {
				if !t.Unreplicated || int(r.spared[number]) != r.down {
					due = append(due, sign{history.Write, history.Partition{Topic: t.Name, Number: number}})
				}
			}
			if t.Transactional {
				due = append(due, sign{history.End, history.Partition{Topic: t.Name}})
			}
		}
		if due = slices.DeleteFunc(due, func(s sign) bool { return seen[s] }); len(due) > 0 {
			return errors.Join(r.checkAlive(), fmt.Errorf("%s has had no %s", due[0].Partition, due[0].op))
		}
		return nil
	})
}

func (r *round) createTopics() (err error) {
	for _, t := range r.topics {
		request := kmsg.NewCreateTopicsRequest()
		request.Topics = append(request.Topics, r.describeTopic(t))
		err = errors.Join(err, insist(t.Name+" exists", func(ctx context.Context) error {
			reply, err := request.RequestWith(ctx, r.control)
			if err != nil {
				return err
			}
			return unlessIs(kerr.ErrorForCode(reply.Topics[0].ErrorCode), kerr.TopicAlreadyExists)
		}))
	}
	return err
}

func (r *round) describeTopic(t history.Topic) kmsg.CreateTopicsRequestTopic {
	asked := kmsg.CreateTopicsRequestTopic{Topic: t.Name, NumPartitions: t.Partitions, ReplicationFactor: replicaCount}
	set := func(name, value string) {
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	set("segment.ms", "5000")
	if t.Flushed {
		set("flush.messages", "1")
	}
	if t.Compacted {
		set("cleanup.policy", "compact")
		set("min.cleanable.dirty.ratio", "0.01")
	}
	place := func(replicas ...int32) {
		asked.NumPartitions, asked.ReplicationFactor = -1, -1
		asked.ReplicaAssignment = append(asked.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(len(asked.ReplicaAssignment)), Replicas: replicas})
	}
	for i := range int(t.Partitions) {
		if t.Unreplicated {
			place(r.spared[i])
		} else if t.Paired {
			place(r.pairNodes[i], r.pairNodes[(i+1)%len(r.pairNodes)])
		}
	}
	return asked
}

func (r *round) deleteTopics() (err error) {
	for _, name := range r.topicNames() {
		err = errors.Join(err, r.deleteTopic(name))
	}
	return err
}

func (r *round) deleteTopic(name string) error {
	return insist(name+" is deleted", func(ctx context.Context) error {
		_, err := r.admin.DeleteTopic(ctx, name)
		return unlessIs(err, kerr.UnknownTopicOrPartition)
	})
}

func unlessIs(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// save writes the topics, and then an event on each line.
func (r *round) save() error {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	err := encoder.Encode(r.topics)
	for _, e := range r.events() {
		err = errors.Join(err, encoder.Encode(e))
	}
	return errors.Join(err, os.WriteFile(filepath.Join(r.dir, "history.jsonl"), lines.Bytes(), 0o600))
}
