package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v2"
)

func produceCommand() *cli.Command {
	return &cli.Command{
		Name:      "produce",
		Usage:     "write each line of standard input as a record",
		ArgsUsage: "TOPIC",
		Description: "A missing topic is created if the broker allows that. The first record that fails ends the command.\n" +
			"With --json a line is a record as 'consume --json' prints it, which can hold any bytes.\n\n" + examples(
			"echo hello | millrace produce greetings",
			"millrace produce orders --key-separator : --header source=import < orders.txt",
			"tail -f access.log | millrace produce clicks --compression zstd",
			"millrace consume orders --json | millrace produce orders-copy --json --ignore partition",
			"millrace produce photos --whole --key cat.jpg < cat.jpg",
			"echo ada: | millrace produce customers --key-separator : --tombstones",
		),
		Flags: []cli.Flag{
			brokersFlag(),
			&cli.StringFlag{Name: "key", Aliases: []string{"k"}, Usage: "give every record this `KEY`"},
			&cli.StringFlag{Name: "key-separator", Aliases: []string{"K"}, Usage: "split each line into key and value at the first `TEXT`; \\t is a tab"},
			&cli.StringSliceFlag{Name: "header", Aliases: []string{"H"}, KeepSpace: true, Usage: "give every record the header `NAME=VALUE`"},
			&cli.StringFlag{Name: "partition", Aliases: []string{"p"}, DefaultText: "by key, as the Java client does", Usage: "write to partition `N`"},
			jsonFlag("read each line as a JSON object with value, and any of key, headers, partition and timestamp"),
			&cli.StringSliceFlag{Name: "ignore", Usage: "with --json, disregard the `FIELDS` partition, timestamp or both"},
			&cli.StringFlag{Name: "delimiter", Aliases: []string{"D"}, Usage: "end records at `TEXT`, such as \\0, and keep every other byte"},
			switchFlag("whole", "write all of the input as one record, byte for byte"),
			&cli.BoolFlag{Name: "tombstones", Aliases: []string{"Z"}, DisableDefaultText: true, Usage: "write an empty value as null, which deletes its key from a compacted topic"},
			progressFlag(),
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
	split, splitErr := parseSplitter(c)
	if err := cmp.Or(templateErr, optionsErr, batchErr, splitErr); err != nil {
		return err
	}
	var err error
	template.partitions, err = countPartitions(c, template.Partition)
	if err != nil {
		return err
	}
	p, err := newProducer(batchBytes, func(more ...kgo.Opt) (*client, error) {
		return connect(c, append(more, options...)...)
	})
	if err != nil {
		return err
	}
	defer p.close()

	stop := watchSignals("exiting without waiting for the broker; the last lines may or may not be stored")
	input := &countingReader{Reader: os.Stdin}
	size, isFile := fileSize(os.Stdin)
	finish := watchTransfer(c, isFile, func() (string, int64, int64) {
		read := input.bytes.Load()
		return fmt.Sprintf("%s written, %s read", plural(p.written(), "record"), humanize.IBytes(uint64(read))), read, size
	})
	err = p.run(c.Context, readLines(input, split, maxBatchBytes), template, stop)
	if finish(); template.partitions == 0 && p.written() > 0 {
		notify("created topic %q", template.Topic)
	}
	// Nothing tells an editor's leftovers from empty values, and an empty value may be meant.
	if err == nil && p.blankAtEnd > 0 && !split.whole && len(split.delimiter) == 0 {
		notify("the input ends in %s, and each was written as a record; if that is not meant, filter it with: grep '[^[:space:]]'",
			plural(p.blankAtEnd, "blank line"))
	}
	if err == nil && !p.oldest.IsZero() {
		warnOfExpiry(c.Context, p.batched, template.Topic, p.oldest)
	}
	return err
}

// warnOfExpiry says nothing if it may not read the topic's settings.
func warnOfExpiry(ctx context.Context, cl *client, topic string, oldest time.Time) {
	described, _ := cl.admin.DescribeTopicConfigs(ctx, topic)
	settings := map[string]string{}
	for _, resource := range described {
		for _, setting := range resource.Configs {
			settings[setting.Key] = setting.MaybeValue()
		}
	}
	retention, err := strconv.ParseInt(settings["retention.ms"], 10, 64)
	if err == nil && retention >= 0 && time.Since(oldest).Milliseconds() > retention &&
		strings.Contains(settings["cleanup.policy"], "delete") && settings["message.timestamp.type"] == "CreateTime" {
		notify("warning: records dated from %s are past the topic's retention.ms, and may be deleted at once; raise it, or write them with --ignore timestamp",
			oldest.UTC().Format(time.RFC3339))
	}
}

// countPartitions returns 0 if the first record will have to create the topic. It uses a client
// of its own, because one that may create topics does so whenever it looks one up.
func countPartitions(c *cli.Context, wanted int32) (count int, err error) {
	err = withTopic(c, func(_ *client, topic kadm.TopicDetail) error {
		count = len(topic.Partitions)
		_, err := choosePartitions(topic, []int32{max(wanted, 0)})
		return err
	})
	// A topic that is created on demand is only sure to have partition 0.
	if is[missingTopicError](err) && wanted <= 0 {
		return 0, nil
	}
	return count, err
}

func parseSplitter(c *cli.Context) (splitter, error) {
	delimiter, err := unescape(c.String("delimiter"))
	switch {
	case err != nil:
		return splitter{}, usagef("--delimiter: %w", err)
	case c.IsSet("delimiter") && delimiter == "":
		return splitter{}, usagef("--delimiter is empty; give the text that ends a record, or use --whole")
	}
	return splitter{delimiter: []byte(delimiter), whole: c.Bool("whole")}, exclusive(c, "json", "delimiter", "whole")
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
		kgo.RecordPartitioner(namedPartitioner{}),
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
	return options, nil
}
