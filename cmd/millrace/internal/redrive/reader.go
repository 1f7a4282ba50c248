package redrive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/cmd/millrace/internal/client"
	"millrace/internal/position"
)

func (p place) String() string { return fmt.Sprintf("partition %d of topic %q", p.Partition, p.Topic) }

const (
	fetchBytes = 1 << 20
	retryPause = 100 * time.Millisecond
	// leaderPatience outlasts a change of leader.
	leaderPatience = 15 * time.Second
	// patience also outlasts the transaction that another group's redrive has left open.
	patience = transactionTimeout + leaderPatience
)

// A reader reads given offsets of any partition. A consumer cannot do that for several purposes at once.
type reader struct {
	client *client.Client
	topics map[string]kadm.TopicDetail
	last   page // of recordAt, since letters that follow each other are often for the same batch
}

// A page is the records that a partition holds from one offset up to another.
type page struct {
	place
	from, next int64
	records    []*kgo.Record
}

func newReader(cl *client.Client) *reader {
	return &reader{client: cl, topics: map[string]kadm.TopicDetail{}}
}

func (r *reader) bounds(ctx context.Context, p place) position.Range {
	for began := time.Now(); ; time.Sleep(retryPause) {
		e := r.client.Ranges(ctx, p.Topic, []int32{p.Partition})[0]
		// A new topic is unknown to some nodes at first, and then has no leader.
		mayPass := kerr.IsRetriable(e.Err) || errors.Is(e.Err, client.ErrNotInReply)
		if !mayPass || ctx.Err() != nil || time.Since(began) > leaderPatience {
			return e
		}
	}
}

func (r *reader) end(ctx context.Context, p place) (int64, error) {
	e := r.bounds(ctx, p)
	return e.End, client.TopicError(p.Topic, e.Err, "")
}

// recordsToEnd is records up to the partition's current end.
func (r *reader) recordsToEnd(ctx context.Context, p place, from int64, level kgo.IsolationLevel) iter.Seq2[*kgo.Record, error] {
	end, err := r.end(ctx, p)
	if err != nil {
		return func(yield func(*kgo.Record, error) bool) { yield(nil, err) }
	}
	return r.records(ctx, p, from, end, level)
}

// records yields those that the partition still holds in [from, end), or an error and nothing after it.
func (r *reader) records(ctx context.Context, p place, from, end int64, level kgo.IsolationLevel) iter.Seq2[*kgo.Record, error] {
	return func(yield func(*kgo.Record, error) bool) {
		for from < end {
			found, err := r.read(ctx, p, from, level)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, record := range found.records {
				if record.Offset >= end || !yield(record, nil) {
					return
				}
			}
			from = found.next
		}
	}
}

// recordAt returns nil if the partition holds no record at the offset.
func (r *reader) recordAt(ctx context.Context, p place, offset int64) (_ *kgo.Record, err error) {
	if r.last.place != p || offset < r.last.from || offset >= r.last.next {
		if r.last, err = r.read(ctx, p, offset, kgo.ReadUncommitted()); err != nil {
			return nil, err
		}
	}
	i, found := slices.BinarySearchFunc(r.last.records, offset, func(a *kgo.Record, b int64) int { return cmp.Compare(a.Offset, b) })
	if !found {
		return nil, nil
	}
	return r.last.records[i], nil
}

var errNothingVisible = errors.New("an open transaction or a delay hides its records")

// read returns a page that reaches past from. An offset outside the log gives one without records.
func (r *reader) read(ctx context.Context, p place, from int64, level kgo.IsolationLevel) (page, error) {
	for began := time.Now(); ; time.Sleep(retryPause) {
		found, err := r.fetch(ctx, p, from, level)
		if err == nil && found.next > from {
			return found, nil
		}
		if err == nil || errors.Is(err, kerr.OffsetOutOfRange) {
			e := r.bounds(ctx, p)
			if err = cmp.Or(e.Err, err, errNothingVisible); e.Err == nil && (from < e.Start || from >= e.End) {
				return page{place: p, from: from, next: max(e.Start, from+1)}, nil
			}
		}
		delete(r.topics, p.Topic) // the leader may have changed
		refused, isCode := errors.AsType[*kerr.Error](err)
		if isCode && !refused.Retriable || ctx.Err() != nil || time.Since(began) > patience {
			return page{}, fmt.Errorf("read offset %d of %s: %w", from, p, cmp.Or(ctx.Err(), err))
		}
	}
}

func (r *reader) fetch(ctx context.Context, p place, from int64, level kgo.IsolationLevel) (_ page, err error) {
	topic, known := r.topics[p.Topic]
	if !known {
		if topic, err = r.client.Topic(ctx, p.Topic); err != nil {
			return page{}, err
		}
		r.topics[p.Topic] = topic
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = p.Partition, from, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: p.Topic, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	if level == kgo.ReadCommitted() {
		request.IsolationLevel = 1
	}
	response, err := request.RequestWith(ctx, r.client.Broker(int(topic.Partitions[p.Partition].Leader)))
	if err != nil {
		return page{}, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return page{}, cmp.Or(kerr.ErrorForCode(response.ErrorCode), client.ErrNotInReply)
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: level, Topic: p.Topic, Partition: p.Partition}
	decoded, next := kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return page{p, from, next, decoded.Records}, decoded.Err
}
