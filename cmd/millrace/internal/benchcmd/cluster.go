package benchcmd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/delivery"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/cmd/millrace/internal/progress"
)

const (
	defaultBenchTime    = 10 * time.Second
	defaultBenchRecords = 1_000_000
	temporaryPartitions = 6
)

const temporaryTopicNote = "Without a TOPIC it uses a temporary one. A TOPIC that you name must exist, and keeps the records."

func benchClusterCommands() []*cli.Command {
	writing := func(rate string) []cli.Flag {
		return []cli.Flag{
			client.BrokersFlag(),
			cmdline.DefaultFlag("time", "stop sending after `DURATION`", "10s, unless --records is given"),
			cmdline.DefaultFlag("records,n", "stop after `N` records", "1000000, unless --time is given"),
			&cli.StringFlag{Name: "record-size", Usage: "give each record a value of `SIZE`", Value: "1KiB"},
			cmdline.DefaultFlag("rate", "send `N` records a second", rate),
			delivery.CompressionFlag(), delivery.AcksFlag(), delivery.BatchBytesFlag(),
			cmdline.DefaultFlag("partitions,p", "give the temporary topic `N` partitions", fmt.Sprint(temporaryPartitions)),
			cmdline.DefaultFlag("replicas,r", "give the temporary topic a replication factor of `N`", "the broker's"),
			cmdline.JSONFlag(),
		}
	}
	return []*cli.Command{{
		Name: "produce", Usage: "measure produce throughput", ArgsUsage: "[TOPIC]",
		Description: temporaryTopicNote + "\n\n" + cmdline.Examples(
			"millrace bench produce",
			"millrace bench produce --brokers kafka1:9092 --replicas 3 --record-size 100 --time 30s --json",
			"millrace bench produce load-test --records 5000000 --compression lz4",
		),
		Flags:  writing("as fast as possible"),
		Action: func(c *cli.Context) error { return benchWrite(c, 0, (*writeRun).produce) },
	}, {
		Name: "consume", Usage: "measure consume throughput", ArgsUsage: "TOPIC",
		Description: "It reads what the topic holds, from the start. It joins no group and changes nothing.\n\n" + cmdline.Examples(
			"millrace bench consume load-test",
			"millrace bench consume orders --time 30s --json",
		),
		Flags:  []cli.Flag{client.BrokersFlag(), cmdline.DefaultFlag("time", "stop after `DURATION`", "at the topic's end"), cmdline.JSONFlag()},
		Action: benchConsume,
	}, {
		Name: "latency", Usage: "measure end-to-end latency, from a producer to a consumer", ArgsUsage: "[TOPIC]",
		Description: "Records are sent at a fixed rate, and each is timed from when it was due, so a stall counts in full.\n" +
			temporaryTopicNote + "\n\n" + cmdline.Examples(
			"millrace bench latency",
			"millrace bench latency --rate 20000 --replicas 3 --time 1m --json",
		),
		Flags:  writing("1000"),
		Action: func(c *cli.Context) error { return benchWrite(c, 1000, (*writeRun).latency) },
	}}
}

func benchTime(c *cli.Context, absent time.Duration) (time.Duration, error) {
	if !c.IsSet("time") {
		return absent, nil
	}
	d, err := time.ParseDuration(c.String("time"))
	if err != nil || d < time.Millisecond || d > 24*time.Hour {
		return 0, exit.Usagef("--time is %q; give a duration from 1ms to 24h", c.String("time"))
	}
	return d, nil
}

func parseWriteRun(c *cli.Context, defaultRate int64) (*writeRun, error) {
	duration, records := defaultBenchTime, int64(defaultBenchRecords)
	if c.IsSet("time") || c.IsSet("records") {
		duration, records = math.MaxInt64, math.MaxInt64
	}
	duration, timeErr := benchTime(c, duration)
	records, recordsErr := cmdline.Int(c, "records", 1, math.MaxInt64, records)
	rate, rateErr := cmdline.Int(c, "rate", 1, 100_000_000, defaultRate)
	size, sizeErr := cmdline.Size(c, "record-size", prefixBytes, delivery.MaxBatchBytes/2)
	batchBytes, batchErr := delivery.BatchBytes(c)
	options, optionsErr := delivery.ParseOptions(c)
	options = append(options, kgo.ProducerBatchMaxBytes(max(batchBytes, int32(size)+delivery.BatchOverhead)),
		kgo.RecordPartitioner(kgo.UniformBytesPartitioner(int(batchBytes), false, false, nil)))
	if rate > 0 {
		options = append(options, kgo.ProducerLinger(0)) // or the latency would be the client's own wait
	}
	r := &writeRun{duration: duration, records: records, rate: rate, recordBytes: int(size)}
	options = append(options, kgo.WithHooks(&r.delivery))
	r.open = func(more ...kgo.Opt) (*client.Client, error) {
		return client.Connect(c, slices.Concat(options, more)...)
	}
	return r, cmp.Or(timeErr, recordsErr, rateErr, sizeErr, batchErr, optionsErr)
}

func benchWrite(c *cli.Context, defaultRate int64, run func(*writeRun, context.Context, *meter) error) error {
	r, err := parseWriteRun(c, defaultRate)
	if err != nil {
		return err
	}
	ctx, stop := exit.UntilSignal(c.Context, "exiting; a topic whose name begins with millrace-bench- may be left")
	defer stop()
	measure := func(cl *client.Client, topic kadm.TopicDetail) error {
		r.admin, r.topic = cl.Admin, topic.Topic
		return measureCluster(ctx, c, topic, func(m *meter) error { return run(r, ctx, m) })
	}
	if c.NArg() == 0 {
		return withTemporaryTopic(c, measure)
	}
	if c.IsSet("partitions") || c.IsSet("replicas") {
		return exit.Usagef("--partitions and --replicas shape the temporary topic; leave out either them or the TOPIC")
	}
	return client.WithTopic(c, measure)
}

func withTemporaryTopic(c *cli.Context, action func(*client.Client, kadm.TopicDetail) error) error {
	const brokersDefault = -1
	partitions, partitionsErr := cmdline.Int[int32](c, "partitions", 1, math.MaxInt32, temporaryPartitions)
	replicas, replicasErr := cmdline.Int[int16](c, "replicas", 1, math.MaxInt16, brokersDefault)
	if err := cmp.Or(partitionsErr, replicasErr); err != nil {
		return err
	}
	cl, err := client.Connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	name := "millrace-bench-" + strings.ToLower(rand.Text()[:8])
	if created, err := cl.Admin.CreateTopic(c.Context, partitions, replicas, nil, name); err != nil {
		return fmt.Errorf("create a temporary topic: %w", client.TopicError(name, err, created.ErrMessage))
	}
	defer func() {
		if _, err := cl.Admin.DeleteTopic(c.Context, name); err != nil {
			output.Notef("could not delete the temporary topic (%v); run 'millrace topic delete %s'", client.Cause(err), name)
		}
	}()
	// Kafka answers before its metadata shows the topic, and before the leaders serve.
	for start := time.Now(); ; time.Sleep(progress.PollInterval) {
		topic, err := cl.Topic(c.Context, name)
		if err == nil {
			_, err = listedOffsets(cl.Admin.ListEndOffsets(c.Context, name))
		}
		if err == nil {
			return action(cl, topic)
		}
		if time.Since(start) > client.AdminTimeout {
			return fmt.Errorf("the temporary topic did not come up: %w", err)
		}
	}
}

func listedOffsets(listed kadm.ListedOffsets, err error) (kadm.ListedOffsets, error) {
	return listed, cmp.Or(err, listed.Error())
}

func benchConsume(c *cli.Context) error {
	duration, err := benchTime(c, math.MaxInt64)
	if err != nil {
		return err
	}
	ctx, stop := exit.UntilSignal(c.Context, "exiting")
	defer stop()
	return client.WithTopic(c, func(cl *client.Client, topic kadm.TopicDetail) error {
		return measureCluster(ctx, c, topic, func(m *meter) error { return replay(ctx, cl, topic.Topic, duration, m) })
	}, kgo.KeepControlRecords(), kgo.FetchMaxWait(time.Second))
}

func measureCluster(ctx context.Context, c *cli.Context, topic kadm.TopicDetail, run func(*meter) error) error {
	output.Notef("measuring topic %q, which has %s of %s", topic.Topic,
		output.Plural(len(topic.Partitions), "partition"), output.Plural(topic.Partitions.NumReplicas(), "replica"))
	m := &meter{}
	finish := m.show()
	err := run(m)
	finish()
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return output.PrintJSON(m.result())
	}
	return m.result().print()
}
