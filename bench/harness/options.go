package harness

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

	"millrace/bench/load"
	"millrace/test/rig"
)

// MillraceAndKafka are the brokers that most suites compare.
var MillraceAndKafka = []rig.Kind{rig.Millrace, rig.Kafka}

// RequestBytes is the Java producer's default max.request.size.
const RequestBytes = 1 << 20

// Options are the flags that all suites have.
type Options struct {
	Suite *Suite
	Run   Run

	Brokers  []rig.Kind
	Phases   []string
	Settings map[rig.Kind]map[string]string
	Baseline string // the path of another Millrace binary, or empty
	Dir      string
	Save     bool

	Rounds, WarmUpRounds, WarmUpRequests int
	WarmTime                             time.Duration // the longest that a JVM is warmed, for each node

	RecordBytes, RunBytes, FetchBytes Size
	BatchBytes                        []Size // one case each
	Partitions, Connections           int
}

// SkipUnreplicatedSync is for the suites that measure the page cache. A single Millrace node then promises what Kafka does.
func (o *Options) SkipUnreplicatedSync() { o.Settings[rig.Millrace]["log.sync.unreplicated"] = "false" }

// Runs reports whether any of the phases was chosen.
func (o *Options) Runs(phases ...string) bool {
	return slices.ContainsFunc(phases, func(p string) bool { return slices.Contains(o.Phases, p) })
}

// Shape is the load that the flags describe, in batches of the given size.
func (o *Options) Shape(batchBytes Size) load.Shape {
	return load.Shape{RecordBytes: int(o.RecordBytes), BatchBytes: int(batchBytes), RequestBytes: RequestBytes, Connections: o.Connections}
}

// SingleRecords is a load of one record in each request.
func (o *Options) SingleRecords(connections int) load.Shape {
	return load.Shape{RecordBytes: int(o.RecordBytes), Connections: connections}
}

// ParseOptions reads a command line, whose first argument may name one of the suites. The first suite is the default.
// For -help it prints the usage and returns flag.ErrHelp.
func ParseOptions(suites []*Suite, args []string, usage io.Writer) (*Options, error) {
	var names []string
	for _, s := range suites {
		names = append(names, s.Name)
	}
	suite := suites[0]
	if len(args) > 0 && slices.Contains(names, args[0]) {
		suite, args = suites[slices.Index(names, args[0])], args[1:]
	}
	o := &Options{
		Suite: suite, Brokers: MillraceAndKafka, Phases: suite.Phases,
		Settings: map[rig.Kind]map[string]string{rig.Millrace: {}, rig.Kafka: kafkaSettings()},
		Rounds:   3, WarmUpRounds: 1, WarmUpRequests: 60000, WarmTime: 70 * time.Second,
		RecordBytes: 1 << 10, RunBytes: 1 << 30, FetchBytes: 1 << 20, BatchBytes: []Size{128 << 10, 16 << 10},
		Partitions: 6, Connections: 3,
	}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	o.Run = suite.Configure(o, flags) // first, so that the usage shows its defaults
	o.addFlags(flags)
	if err := flags.Parse(args); err != nil {
		if errors.Is(err, flag.ErrHelp) {
			_, _ = fmt.Fprintf(usage, "Usage: bench [%s] [flags]\nFlags of %s:\n", strings.Join(names, "|"), suite.Name)
			flags.SetOutput(usage)
			flags.PrintDefaults()
		}
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; -help lists the flags", flags.Arg(0))
	}
	standard := true // -save=false counts as a change too
	flags.Visit(func(f *flag.Flag) {
		standard = standard && slices.Contains([]string{"cases", "phases", "targets", "dir", "budget", "baseline"}, f.Name)
	})
	o.Save = o.Save || standard
	return o, o.check()
}

func (o *Options) addFlags(flags *flag.FlagSet) {
	SubsetFlag(flags, &o.Brokers, "brokers")
	flags.BoolVar(&o.Save, "save", false, "write the results to bench/; the default, unless a flag changes how the cases are run")
	flags.Func("set", "a Millrace setting, as `NAME=VALUE`; repeatable", settingFlag(o.Settings[rig.Millrace]))
	flags.Func("kafka-set", "a Kafka setting, as `NAME=VALUE`; repeatable", settingFlag(o.Settings[rig.Kafka]))
	flags.StringVar(&o.Dir, "dir", os.TempDir(), "`directory` in which the brokers' data is made and removed")
	flags.IntVar(&o.Rounds, "rounds", o.Rounds, "rounds measured")
	flags.IntVar(&o.WarmUpRounds, "warm-up-rounds", o.WarmUpRounds, "rounds discarded before those")
	flags.DurationVar(&o.WarmTime, "warm-time", o.WarmTime, "how long, for each of its nodes, Kafka may be warmed while its compiler is busy")
	if o.Suite.FixedShapes {
		return
	}
	SubsetFlag(flags, &o.Phases, "phases")
	flags.IntVar(&o.WarmUpRequests, "warm-up-requests", o.WarmUpRequests, "small requests sent first, for the JVM's compiler")
	flags.Var(&o.RecordBytes, "record-size", "`size` of a record's value")
	listFlag(flags, &o.BatchBytes, "batch-sizes", "batch size limits", (*Size).Set)
	CountFlag(flags, &o.Partitions, "partitions", "of partitions in the topic")
	CountFlag(flags, &o.Connections, "connections", "of producers, and of consumers, on each node")
	flags.Var(&o.RunBytes, "bytes", "`size` of one produce run")
	flags.Var(&o.FetchBytes, "fetch-size", "`size` that a fetch asks of each partition")
}

func (o *Options) check() error {
	const maxBatchBytes Size = 32 << 20 // so that a batch fits a fetch reply
	switch {
	case o.Rounds < 1:
		return errors.New("-rounds must be at least 1")
	case o.WarmUpRounds < 0 || o.WarmUpRequests < 0:
		return errors.New("-warm-up-rounds and -warm-up-requests must be at least 0")
	case o.RecordBytes > maxBatchBytes || slices.Max(o.BatchBytes) > maxBatchBytes:
		return fmt.Errorf("-record-size and -batch-sizes must be at most %v", maxBatchBytes)
	case o.FetchBytes > math.MaxInt32:
		return fmt.Errorf("-fetch-size must be at most %d", math.MaxInt32)
	}
	return nil
}
