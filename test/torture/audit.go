//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol/batch"
	"millrace/test/torture/history"
)

// audit records what the cluster holds once the clients have stopped.
func (r *round) audit() error {
	ends, err := r.awaitStable()
	if err != nil {
		return err
	}
	var found []history.Event
	for _, t := range r.topics {
		for _, op := range []history.Op{history.Final, history.Visible} {
			if op == history.Final || t.Transactional {
				events, err := r.readAll(t, op, ends[t.Name])
				if found = append(found, events...); err != nil {
					return err
				}
			}
		}
	}
	var stored []history.Event
	// A follower may be a moment behind. If the difference lasts, the check of the round reports it.
	_ = insist("the replicas agree", func(ctx context.Context) error {
		if stored, err = r.readReplicas(ctx); err != nil {
			return err
		}
		verdict := history.Check(history.History{Topics: r.topics, Events: slices.Concat(found, stored)})
		if slices.ContainsFunc(verdict.Anomalies, func(a history.Anomaly) bool { return a.Kind == history.Diverged }) {
			return errors.New("they differ")
		}
		return nil
	})
	for _, e := range slices.Concat(found, stored) {
		r.record(e)
	}
	return errors.Join(err, r.askEpochEnds())
}

// awaitStable returns the offsets up to which nothing is undecided.
func (r *round) awaitStable() (stable kadm.ListedOffsets, err error) {
	var open []history.Event
	err = insist("no transaction is open", func(ctx context.Context) (err error) {
		open = nil
		if stable, err = r.admin.ListCommittedOffsets(ctx, r.topicNames()...); err != nil {
			return err
		}
		ends, err := r.admin.ListEndOffsets(ctx, r.topicNames()...)
		if err = errors.Join(err, stable.Error(), ends.Error()); err != nil {
			return err
		}
		stable.Each(func(o kadm.ListedOffset) {
			if o.Offset < ends[o.Topic][o.Partition].Offset {
				open = append(open, history.Event{Op: history.Open, Partition: history.Partition{Topic: o.Topic, Number: o.Partition}, Offset: o.Offset})
				err = errors.New("one is")
			}
		})
		return err
	})
	for _, e := range open {
		r.record(e)
	}
	return stable, err
}

func (r *round) readAll(t history.Topic, op history.Op, ends map[int32]kadm.ListedOffset) (events []history.Event, err error) {
	client := r.client(kgo.ConsumeTopics(t.Name), isolation(op == history.Visible), kgo.KeepControlRecords())
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	next := map[int32]int64{}
	for number := range t.Partitions {
		for next[number] < ends[number].Offset {
			if ctx.Err() != nil {
				return nil, errors.Join(fmt.Errorf("%s-%d can be read to offset %d of %d", t.Name, number, next[number], ends[number].Offset), err)
			}
			fetches := client.PollFetches(ctx)
			if ctx.Err() == nil {
				err = fetches.Err()
			}
			for record := range fetches.RecordsAll() {
				if next[record.Partition] = record.Offset + 1; !record.Attrs.IsControl() {
					events = append(events, observed(op, "", record))
				} else if op == history.Final {
					events = append(events, history.Event{Op: history.Marker, Partition: history.Partition{Topic: t.Name, Number: record.Partition}, Offset: record.Offset})
				}
			}
		}
	}
	return events, nil
}

func (r *round) readReplicas(ctx context.Context) (events []history.Event, err error) {
	topics, err := r.admin.ListTopics(ctx, r.topicNames()...)
	if err = errors.Join(err, topics.Error()); err != nil {
		return nil, err
	}
	topics.EachPartition(func(d kadm.PartitionDetail) {
		for _, node := range d.Replicas {
			replica := history.Event{Op: history.Replica, Client: fmt.Sprint("node ", node), Partition: history.Partition{Topic: d.Topic, Number: d.Partition}}
			paths, _ := filepath.Glob(filepath.Join(r.Node(int(node)).DataDir, "partitions", fmt.Sprintf("%s-%d.*", d.Topic, d.Partition), "*.log")) // the pattern is sound
			for _, path := range paths {
				records, err := readSegment(path)
				if err != nil {
					replica.Note = fmt.Sprint(path, ": ", err)
				}
				for _, record := range records {
					record.Topic, record.Partition = d.Topic, d.Partition
					events = append(events, observed(history.Stored, replica.Client, record))
				}
			}
			events = append(events, replica)
		}
	})
	return events, nil
}

// readSegment decodes with the client's code, which checks every checksum.
func readSegment(path string) ([]*kgo.Record, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for left := data; len(left) > 0; { // the client would pass over a torn end
		h, err := batch.ParseHeader(left)
		if err != nil || h.Size > int64(len(left)) {
			return nil, errors.Join(fmt.Errorf("no whole batch at byte %d", len(data)-len(left)), err)
		}
		left = left[h.Size:]
	}
	p, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: data}, kgo.DefaultDecompressor(), nil)
	return p.Records, p.Err
}

// askEpochEnds asks what a consumer would, for each epoch in which one has read.
func (r *round) askEpochEnds() error {
	asked := map[history.Event]bool{}
	for _, e := range r.events() {
		question := history.Event{Op: history.EpochEnd, Partition: e.Partition, Epoch: e.Epoch}
		if e.Op != history.Read || asked[question] {
			continue
		}
		asked[question], question.Began = true, time.Now()
		var request kadm.OffsetForLeaderEpochRequest
		request.Add(e.Topic, e.Number, e.Epoch)
		if err := insist("a leader says where an epoch ends", func(ctx context.Context) error {
			replies, err := r.admin.OffsetForLeaderEpoch(ctx, request)
			reply, answered := replies[e.Topic][e.Number]
			if question.Offset = reply.EndOffset; !answered {
				return errors.Join(errors.New("there is no answer"), err)
			}
			return reply.Err
		}); err != nil {
			return err
		}
		r.record(question)
	}
	return nil
}
