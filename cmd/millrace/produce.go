package main

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"os"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v2"
)

func produceCommand() *cli.Command {
	return &cli.Command{
		Name:      "produce",
		Usage:     "write each line of standard input as a record",
		ArgsUsage: "TOPIC",
		Description: "A missing topic is created if the broker allows that. The first record that fails ends the command.\n\n" + examples(
			"echo hello | millrace produce greetings",
			"millrace produce orders --key-separator : --header source=import < orders.txt",
			"tail -f access.log | millrace produce clicks --compression zstd",
		),
		Flags: []cli.Flag{
			brokersFlag(),
			&cli.StringFlag{Name: "key", Aliases: []string{"k"}, Usage: "give every record this `KEY`"},
			&cli.StringFlag{Name: "key-separator", Aliases: []string{"K"}, Usage: "split each line into key and value at the first `TEXT`; \\t is a tab"},
			&cli.StringSliceFlag{Name: "header", Aliases: []string{"H"}, KeepSpace: true, Usage: "give every record the header `NAME=VALUE`"},
			&cli.StringFlag{Name: "partition", Aliases: []string{"p"}, DefaultText: "by key, as the Java client does", Usage: "write to partition `N`"},
			&cli.StringFlag{Name: "compression", Aliases: []string{"z"}, Value: "none", Usage: "compress with `CODEC`: none, gzip, snappy, lz4 or zstd"},
			&cli.StringFlag{Name: "acks", Value: "all", Usage: "wait for `WHOM`: all, 1 (the leader) or 0 (nobody, so failures go unseen)"},
			&cli.StringFlag{Name: "batch-bytes", DefaultText: strconv.Itoa(defaultBatchBytes), Usage: "put at most `N` bytes in a batch; a longer line travels alone"},
		},
		Action: produce,
	}
}

func produce(c *cli.Context) error {
	template, templateErr := parseRecordTemplate(c)
	options, optionsErr := parseProducerOptions(c)
	batchBytes, batchErr := integerFlag[int32](c, "batch-bytes", minBatchBytes, maxBatchBytes, defaultBatchBytes)
	if err := cmp.Or(templateErr, optionsErr, batchErr); err != nil {
		return err
	}
	missing, err := checkDestination(c, template)
	if err != nil {
		return err
	}
	p, err := newProducer(batchBytes, func(batching kgo.Opt) (*client, error) {
		return connect(c, append(options, batching)...)
	})
	if err != nil {
		return err
	}
	defer p.close()

	stop := watchSignals("exiting without waiting for the broker; the last lines may or may not be stored")
	written, err := p.run(c.Context, readLines(os.Stdin, maxBatchBytes), template, stop)
	if missing && written > 0 {
		notify("created topic %q", template.Topic)
	}
	return err
}

// checkDestination reports whether the first record will have to create the topic. It uses a client
// of its own, because one that may create topics does so whenever it looks one up.
func checkDestination(c *cli.Context, template recordTemplate) (missing bool, err error) {
	err = withTopic(c, func(_ *client, topic kadm.TopicDetail) error {
		_, err := choosePartitions(topic, []int32{template.Partition})
		return err
	})
	// A topic that is created on demand is only sure to have partition 0.
	if _, missing := errors.AsType[missingTopicError](err); missing && template.Partition == 0 {
		return true, nil
	}
	return false, err
}

// A recordTemplate is what the flags say about every record.
type recordTemplate struct {
	kgo.Record
	separator []byte // nil if lines hold no key
}

func parseRecordTemplate(c *cli.Context) (recordTemplate, error) {
	topic, topicErr := topicArgument(c)
	separator, separatorErr := keySeparator(c)
	headers, headersErr := pairsFlag(c, "header")
	partition, partitionErr := integerFlag[int32](c, "partition", 0, math.MaxInt32, 0)
	if err := cmp.Or(topicErr, separatorErr, headersErr, partitionErr); err != nil {
		return recordTemplate{}, err
	}
	t := recordTemplate{Record: kgo.Record{Topic: topic, Partition: partition}, separator: separator}
	if c.IsSet("key") {
		if separator != nil {
			return recordTemplate{}, usagef("--key and --key-separator both give the key; use one of them")
		}
		t.Key = []byte(c.String("key"))
	}
	for _, h := range headers {
		t.Headers = append(t.Headers, kgo.RecordHeader{Key: h.name, Value: []byte(h.value)})
	}
	return t, nil
}

func (t *recordTemplate) fill(line []byte) (*kgo.Record, error) {
	record := t.Record
	record.Value = line
	if t.separator != nil {
		var found bool
		if record.Key, record.Value, found = bytes.Cut(line, t.separator); !found {
			return nil, errors.New("it has no key separator; add one, or leave out --key-separator")
		}
	}
	return &record, nil
}

func parseProducerOptions(c *cli.Context) ([]kgo.Opt, error) {
	codec, ok := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[c.String("compression")]
	if !ok {
		return nil, usagef("--compression is %q; use none, gzip, snappy, lz4 or zstd", c.String("compression"))
	}
	options := []kgo.Opt{
		kgo.ProducerBatchCompression(codec),
		kgo.AllowAutoTopicCreation(),
		kgo.RecordDeliveryTimeout(deliveryTimeout),
		kgo.MaxBufferedBytes(maxBatchBytes),
	}
	switch c.String("acks") {
	case "all", "-1":
		// Without this, a record in flight when the broker goes away is waited for without end.
		options = append(options, kgo.AllowIdempotentProduceCancellation())
	case "1":
		options = append(options, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	case "0":
		options = append(options, kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite())
	default:
		return nil, usagef("--acks is %q; use all, 1 or 0", c.String("acks"))
	}
	if c.IsSet("partition") {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	return options, nil
}
