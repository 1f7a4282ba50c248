package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"millrace/internal/units"
	"millrace/test/rig"
)

// phase is a part of a suite that can be run alone.
type phase string

// The contenders that do not speak Kafka's protocol.
const (
	rocketMQ rig.Kind = "rocketmq"
	nats     rig.Kind = "nats"
	bare     rig.Kind = "bare"
)

var (
	allBrokers    = []rig.Kind{rig.Millrace, rig.Kafka}
	peers         = []rig.Kind{rig.Kafka, rocketMQ, nats}
	compared      = []rig.Kind{rig.Millrace, rig.Kafka, rocketMQ, nats, bare}
	allContenders = slices.Concat(compared, []rig.Kind{flushingKafka, baseline})
)

type options struct {
	suite    *suite
	nodes    int // in each subject made from now on
	brokers  []rig.Kind
	phases   []phase
	settings map[rig.Kind]map[string]string
	dir      string
	save     bool

	rounds, warmUpRounds, warmUpRequests int

	recordBytes, runBytes, fetchBytes byteSize
	batchBytes                        []byteSize // one case each
	partitions, connections           int
	requestsPerSecond                 int
	warmTime                          time.Duration // the most that a lone JVM gets
	latencyDuration, idleDuration     time.Duration

	idlePartitions int
	idleKafka      bool

	compare compareOptions
	durable durableOptions
	cache   cacheOptions
	txn     txnOptions
	wide    wideOptions

	committers     int
	commitDuration time.Duration
	keys           int64
}

// skipUnreplicatedSync is for the suites that measure the page cache. A lone Millrace then promises what Kafka does.
func (o *options) skipUnreplicatedSync() { o.settings[rig.Millrace]["log.sync.unreplicated"] = "false" }

// runs reports whether any of the phases was chosen.
func (o *options) runs(phases ...phase) bool {
	return slices.ContainsFunc(phases, func(p phase) bool { return slices.Contains(o.phases, p) })
}

// parseOptions prints the usage to usage, and returns flag.ErrHelp, if that was asked for.
func parseOptions(args []string, usage io.Writer) (*options, error) {
	chosen, args := chooseSuite(args)
	o := &options{
		suite: chosen, nodes: chosen.nodes, brokers: allBrokers, phases: chosen.phases,
		settings:    map[rig.Kind]map[string]string{rig.Millrace: {}, rig.Kafka: kafkaSettings()},
		recordBytes: 1 << 10, runBytes: 1 << 30, fetchBytes: 1 << 20,
		batchBytes: []byteSize{128 << 10, 16 << 10},
		rounds:     3, partitions: 6, connections: 3, requestsPerSecond: 2000, idlePartitions: 3000, warmUpRounds: 1, warmUpRequests: 60000, warmTime: 70 * time.Second,
		committers: 32, commitDuration: 5 * time.Second, keys: 10_000_000,
	}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	o.suite.configure(o, flags) // first, so that the usage shows its defaults
	flags.Func("brokers", fmt.Sprintf("`list` of brokers to run (default all of %v)", o.brokers), subsetFlag(&o.brokers, o.brokers))
	flags.BoolVar(&o.save, "save", false, "write the results to "+resultsPath+" and "+documentPath+
		"; the default, unless a flag changes how the cases are run")
	flags.Func("set", "a Millrace setting, as `NAME=VALUE`; repeatable", settingFlag(o.settings[rig.Millrace]))
	flags.Func("kafka-set", "a Kafka setting, as `NAME=VALUE`; repeatable", settingFlag(o.settings[rig.Kafka]))
	flags.StringVar(&o.dir, "dir", os.TempDir(), "`directory` in which the brokers' data is made and removed")
	flags.IntVar(&o.rounds, "rounds", o.rounds, "rounds measured")
	flags.IntVar(&o.warmUpRounds, "warm-up-rounds", o.warmUpRounds, "rounds discarded before those")
	flags.DurationVar(&o.warmTime, "warm-time", o.warmTime, "how long, for each of its nodes, Kafka may be warmed while its compiler is busy")
	if !chosen.fixedShapes {
		o.addShapeFlags(flags)
	}

	flags.SetOutput(io.Discard)
	if err := flags.Parse(args); err != nil {
		if errors.Is(err, flag.ErrHelp) {
			_, _ = fmt.Fprintf(usage, "Usage: bench [%s] [flags]\nFlags of %s:\n", suiteNames(), chosen.name)
			flags.SetOutput(usage)
			flags.PrintDefaults()
		}
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; -help lists the flags", flags.Arg(0))
	}
	standard, told := true, false
	flags.Visit(func(f *flag.Flag) {
		told = told || f.Name == "save"
		standard = standard && slices.Contains([]string{"cases", "phases", "targets", "dir", "budget", "baseline"}, f.Name)
	})
	o.save = o.save || standard && !told
	return o, o.check()
}

func (o *options) addShapeFlags(flags *flag.FlagSet) {
	flags.Func("phases", fmt.Sprintf("`list` of phases to run (default all of %v)", o.phases), subsetFlag(&o.phases, o.phases))
	flags.IntVar(&o.warmUpRequests, "warm-up-requests", o.warmUpRequests, "small produce requests sent first, and fetched back, for the JVM's compiler")
	flags.Var(&o.recordBytes, "record-size", "`size` of a record's value")
	flags.Func("batch-sizes", fmt.Sprintf("`list` of batch size limits, one case each (default %v)", o.batchBytes), sizesFlag(&o.batchBytes))
	flags.IntVar(&o.partitions, "partitions", o.partitions, "partitions of the topic")
	flags.IntVar(&o.connections, "connections", o.connections, "producers, and consumers, on each node")
	flags.Var(&o.runBytes, "bytes", "`size` of one produce run")
	flags.Var(&o.fetchBytes, "fetch-size", "`size` that a fetch asks of each partition")
}

func (o *options) check() error {
	const unbounded = math.MaxInt64
	for _, limit := range []struct {
		flag            string
		value, min, max int64
	}{
		{"rounds", int64(o.rounds), 1, unbounded},
		{"warm-up-rounds", int64(o.warmUpRounds), 0, unbounded},
		{"warm-up-requests", int64(o.warmUpRequests), 0, unbounded},
		{"partitions", int64(o.partitions), 1, math.MaxInt32},
		{"idle-partitions", int64(o.idlePartitions), 1, math.MaxInt32},
		{"idle-time", int64(o.idleDuration), 0, unbounded},
		{"committers", int64(o.committers), 1, unbounded},
		{"commit-time", int64(o.commitDuration), 1, unbounded},
		{"keys", o.keys, 20, math.MaxInt32},
		{"connections", int64(o.connections), 1, unbounded},
		{"txn-time", int64(o.txn.duration), 0, unbounded},
		{"rate", int64(o.requestsPerSecond), 1, int64(time.Second)},
		{"record-size", int64(o.recordBytes), 1, maxBatchBytes},
		{"batch-sizes", int64(slices.Max(o.batchBytes)), 1, maxBatchBytes},
		{"fetch-size", int64(o.fetchBytes), 1, math.MaxInt32},
	} {
		if limit.value < limit.min {
			return fmt.Errorf("-%s must be at least %d", limit.flag, limit.min)
		}
		if limit.value > limit.max {
			return fmt.Errorf("-%s must be at most %d", limit.flag, limit.max)
		}
	}
	return nil
}

// maxBatchBytes keeps one batch within the size of a fetch reply.
const maxBatchBytes = 32 << 20

// byteSize is a positive size, written as 512, 16KiB or 1GB.
type byteSize int64

func (s byteSize) String() string {
	return strings.Replace(humanize.IBytes(uint64(s)), ".0 ", " ", 1)
}

func (s *byteSize) Set(text string) error {
	n, err := units.ParseSize(text)
	if err != nil || n == 0 || n > math.MaxInt64 {
		return errors.New("want a positive size, such as 16KiB")
	}
	*s = byteSize(n)
	return nil
}

func sizesFlag(sizes *[]byteSize) func(string) error {
	return func(list string) error {
		*sizes = nil
		for text := range strings.SplitSeq(list, ",") {
			var size byteSize
			if err := size.Set(text); err != nil {
				return err
			}
			*sizes = append(*sizes, size)
		}
		return nil
	}
}

// subsetFlag keeps the order of all, so that the report's columns do not depend on the flag's.
func subsetFlag[T ~string](chosen *[]T, all []T) func(string) error {
	return func(list string) error {
		names := strings.Split(list, ",")
		for _, name := range names {
			if !slices.Contains(all, T(name)) {
				return fmt.Errorf("%q is not one of %v", name, all)
			}
		}
		*chosen = slices.DeleteFunc(slices.Clone(all), func(v T) bool { return !slices.Contains(names, string(v)) })
		return nil
	}
}

func settingFlag(settings map[string]string) func(string) error {
	return func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("want NAME=VALUE")
		}
		settings[name] = value
		return nil
	}
}
