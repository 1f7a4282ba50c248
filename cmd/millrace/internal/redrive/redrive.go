// Package redrive appends the records of a share group's dead letters to their partitions again, as a Kafka client.
//
// Each letter is sent once, however a run ends. The records and the progress are written in one transaction, whose
// id fences any earlier run for the group. That is not enough for a group that reads uncommitted, which also gets the
// records of an aborted transaction. So a run first commits where it is about to append, and the next run looks there
// for the letters that have arrived already.
package redrive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/broker/config/groupconf"
	"millrace/broker/deadletter/letter"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/delivery"
	"millrace/internal/position"
)

// Options say what to redrive.
type Options struct {
	Group     string
	From      string // empty for the group's dead-letter topic
	Count     int64  // the most records to send
	DryRun    bool
	Skip      bool // pass over the letters that cannot be sent, and do not stop at the first
	Compacted bool // allow compacted destinations
	// Sending is called before the first record for each topic, also in a dry run.
	Sending func(topic string)
}

// Scripts rely on the JSON of these types: add fields, and never rename or remove one.
type (
	// Result is what a run has sent, or would.
	Result struct {
		From       string  `json:"dead_letter_topic"`
		DryRun     bool    `json:"dry_run"`
		Sent       int64   `json:"records"`
		Partitions []Tally `json:"partitions"`
	}
	// Tally counts the letters for one partition.
	Tally struct {
		place
		Sent       int64  `json:"records"`
		Unsendable int64  `json:"unsendable"`
		Why        string `json:"why,omitempty"` // of the first that is unsendable
	}
	place struct {
		Topic     string `json:"topic"`
		Partition int32  `json:"partition"`
	}
)

const (
	// transactionTimeout bounds how long a killed run holds up the read_committed consumers of its destinations.
	transactionTimeout = 30 * time.Second
	// A transaction ends at either of these sizes.
	maxRecords = 1000
	maxBytes   = 8 << 20
	// maxRemembered bounds the origins that are kept to recognize a letter that the broker wrote twice, as it may in a failover.
	maxRemembered = 100_000
)

// ClientOptions are those of the client that Run needs.
func ClientOptions(o Options) []kgo.Opt {
	return []kgo.Opt{
		kgo.TransactionalID("millrace-redrive-" + o.Group), kgo.TransactionTimeout(transactionTimeout),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(delivery.MaxBatchBytes),
	}
}

type run struct {
	Options
	*reader
	source          kadm.TopicDetail // the dead-letter topic
	groupOffsets    kadm.ShareOffsets
	readUncommitted bool
	compacted       map[string]bool // by destination
	announced       map[string]bool
	remembered      map[letter.Origin]bool
	batchBytes      int // the most that several records may have together
	sent            int64
	tallies         map[place]*Tally
}

// Run sends the letters that the dead-letter topic holds when it begins. The result is valid with an error too.
func Run(ctx context.Context, cl *client.Client, o Options) (Result, error) {
	r := &run{
		Options: o, reader: newReader(cl), compacted: map[string]bool{}, announced: map[string]bool{},
		remembered: map[letter.Origin]bool{}, tallies: map[place]*Tally{}, batchBytes: maxBytes,
	}
	err := r.sendAll(ctx)
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted; run the command again to go on")
	}
	result := Result{From: r.From, DryRun: o.DryRun, Sent: r.sent, Partitions: []Tally{}}
	for _, t := range r.tallies {
		result.Partitions = append(result.Partitions, *t)
	}
	slices.SortFunc(result.Partitions, func(a, b Tally) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return result, err
}

func (r *run) sendAll(ctx context.Context) error {
	settings, err := r.client.GroupSettings(ctx, r.Group)
	if err != nil {
		return err
	}
	values := client.SettingValues(settings)
	r.From, r.readUncommitted = cmp.Or(r.From, values[groupconf.DeadLetterTopic]), values["share.isolation.level"] != "read_committed"
	if r.From == "" {
		return fmt.Errorf("group %q has no %s; name the topic of its dead letters with --from", r.Group, groupconf.DeadLetterTopic)
	}
	if r.source, err = r.client.Topic(ctx, r.From); err != nil {
		return err
	}
	if r.groupOffsets, err = r.client.ShareOffsets(ctx, r.Group); err != nil {
		return err
	}
	ranges, err := r.client.CheckedRanges(ctx, r.source, nil)
	if err != nil {
		return err
	}
	saved, err := r.loadProgress(ctx)
	for i := 0; err == nil && i < len(ranges) && r.sent < r.Count; i++ {
		err = r.sendPartition(ctx, ranges[i], saved[ranges[i].Partition])
	}
	return err
}

// A chunk is what one transaction sends: the letters of a partition of the dead-letter topic, up to an offset.
type chunk struct {
	records []*kgo.Record
	bytes   int
	next    int64
}

func (r *run) sendPartition(ctx context.Context, letters position.Range, at progress) error {
	arrived, err := r.findArrived(ctx, letters.Partition, at)
	if err != nil {
		return err
	}
	c := chunk{next: at.Next}
	commit := func() error {
		err := r.commit(ctx, letters.Partition, &at, c, arrived)
		c = chunk{next: c.next}
		return err
	}
	for found, err := range r.records(ctx, place{r.From, letters.Partition}, at.Next, letters.End, kgo.ReadCommitted()) {
		if r.sent+int64(len(c.records)) == r.Count {
			break
		}
		var record *kgo.Record
		if err == nil {
			record, err = r.recordFor(ctx, found, arrived[found.Offset])
		}
		if err != nil {
			return cmp.Or(commit(), err)
		}
		c.next = found.Offset + 1
		if record != nil {
			c.records, c.bytes = append(c.records, record), c.bytes+sizeOf(record)
		}
		if len(c.records) == maxRecords || c.bytes >= maxBytes {
			if err := commit(); err != nil {
				return err
			}
		}
	}
	return commit()
}

func sizeOf(record *kgo.Record) int {
	size := len(record.Key) + len(record.Value)
	for _, h := range record.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}

func (r *run) tally(p place) *Tally {
	if r.tallies[p] == nil {
		r.tallies[p] = &Tally{place: p}
	}
	return r.tallies[p]
}
