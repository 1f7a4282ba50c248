package interop

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// FranzGo is twmb/franz-go, which speaks the newest version of each request that the broker offers.
var FranzGo = Client{
	Name: "franz-go", Codecs: AllCodecs, Write: eachLoad(franzWrite), Read: franzRead,
	Join: franzJoin, Protocols: []Protocol{Classic, KIP848},
}

// eachLoad makes a Client's Write from a function that writes one load.
func eachLoad(write func(context.Context, string, Load) error) func(context.Context, string, []Load) error {
	return func(ctx context.Context, addr string, loads []Load) error {
		for _, load := range loads {
			if err := write(ctx, addr, load); err != nil {
				return fmt.Errorf("%s: %w", load.Codec, err)
			}
		}
		return nil
	}
}

func newFranzClient(addr string, options ...kgo.Opt) (*kgo.Client, error) {
	// By default the client pauses five seconds before it looks again for a partition's leader.
	return kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(addr), kgo.AlwaysRetryEOF(), kgo.MetadataMinAge(50 * time.Millisecond)}, options...)...)
}

func franzWrite(ctx context.Context, addr string, load Load) error {
	codec := map[Codec]kgo.CompressionCodec{
		None: kgo.NoCompression(), Gzip: kgo.GzipCompression(), Snappy: kgo.SnappyCompression(),
		LZ4: kgo.Lz4Compression(), Zstd: kgo.ZstdCompression(),
	}[load.Codec]
	client, err := newFranzClient(addr,
		kgo.ProducerBatchCompression(codec), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing())
	if err != nil {
		return err
	}
	defer client.Close()
	for _, batch := range load.Batches {
		promise := kgo.AbortingFirstErrPromise(client)
		for _, r := range batch {
			record := &kgo.Record{
				Topic: load.Topic, Partition: load.Index,
				Key: r.Key, Value: r.Value, Timestamp: time.UnixMilli(r.TimestampMillis),
			}
			for _, h := range r.Headers {
				record.Headers = append(record.Headers, kgo.RecordHeader(h))
			}
			client.Produce(ctx, record, promise.Promise())
		}
		if err := client.Flush(ctx); err != nil {
			return err
		}
		if err := promise.Err(); err != nil {
			return err
		}
	}
	return nil
}

func franzRead(ctx context.Context, addr string, partitions []Partition) ([]Fetched, error) {
	starts := map[string]map[int32]kgo.Offset{}
	for _, p := range partitions {
		if starts[p.Topic] == nil {
			starts[p.Topic] = map[int32]kgo.Offset{}
		}
		starts[p.Topic][p.Index] = kgo.NewOffset().AtStart()
	}
	client, err := newFranzClient(addr, kgo.ConsumePartitions(starts))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	listed, err := kadm.NewClient(client).ListEndOffsets(ctx)
	if err := errors.Join(err, listed.Error()); err != nil {
		return nil, err
	}
	unreadEnds := map[Partition]int64{}
	for _, p := range partitions {
		if end, _ := listed.Lookup(p.Topic, p.Index); end.Offset > 0 {
			unreadEnds[p] = end.Offset
		}
	}
	var fetched []Fetched
	for len(unreadEnds) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("short of the ends %v: %w", unreadEnds, err)
		}
		for r := range fetches.RecordsAll() {
			p := Partition{r.Topic, r.Partition}
			record := Record{Key: r.Key, Value: r.Value, TimestampMillis: r.Timestamp.UnixMilli()}
			for _, h := range r.Headers {
				record.Headers = append(record.Headers, Header(h))
			}
			fetched = append(fetched, Fetched{p, r.Offset, record})
			if r.Offset+1 >= unreadEnds[p] {
				delete(unreadEnds, p)
			}
		}
	}
	return fetched, nil
}

func franzJoin(ctx context.Context, m Membership, got func(int32, int64)) error {
	options := []kgo.Opt{
		kgo.SeedBrokers(m.Seeds...), kgo.ConsumerGroup(m.Group), kgo.ConsumeTopics(m.Topic), kgo.FetchMaxWait(heartbeatInterval),
		kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(heartbeatInterval), kgo.AutoCommitInterval(commitInterval),
	}
	if m.Protocol == KIP848 {
		options = append(options, kgo.ServerSideBalancer())
	}
	client, err := newFranzClient(m.Seeds[0], options...)
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		for r := range client.PollFetches(ctx).RecordsAll() { // after an error it joins again by itself
			got(r.Partition, r.Offset)
		}
	}
	return nil
}
