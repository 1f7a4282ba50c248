package main

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"

	"millrace/bench/host"
	"millrace/test/rig"
)

// hardware says what ran, and on what.
func (p *page) hardware(o *options, dir string) error {
	m, err := host.Describe(dir)
	if err != nil {
		return err
	}
	p.line("### Hardware and software\n")
	p.line("- %s, %d cores shared by broker and generator, %v of memory, Linux %s, data on %s. Load average beforehand: %s.",
		m.CPU, m.Cores, byteSize(m.MemoryBytes), m.Kernel, m.FileSystem, m.LoadAverage)
	if m.CongestionControl == "reno" {
		p.line("- Loopback TCP with reno congestion control.")
	} else {
		p.line("- **Loopback TCP with %s congestion control, not reno.** Its pacing may limit both brokers and hide their differences.",
			m.CongestionControl)
	}
	for _, kind := range o.brokers {
		if !slices.Contains(allBrokers, kind) {
			continue // the method describes it
		}
		version, err := versionOf(kind)
		if err != nil {
			return fmt.Errorf("find the version of %s: %w", kind, err)
		}
		p.line("- %s, with %s.", version, describeSettings(o.settings[kind]))
	}
	return nil
}

func versionOf(kind rig.Kind) (string, error) {
	if kind == rig.Kafka {
		version, err := kafkaVersion()
		return fmt.Sprintf("%s, under the flags of its start script (`%s`)", version, strings.Join(kafkaJVMFlags, " ")), err
	}
	binary, err := rig.Binary()
	if err != nil {
		return "", err
	}
	return millraceVersion(binary)
}

func millraceVersion(binary string) (string, error) {
	output, err := exec.Command(binary, "version").Output()
	return "`" + strings.Join(strings.Fields(string(output)), " ") + "`", err
}

func describeSettings(settings map[string]string) string {
	if len(settings) == 0 {
		return "default settings"
	}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		pairs = append(pairs, "`"+name+"="+settings[name]+"`")
	}
	return strings.Join(pairs, ", ")
}

// method says how the figures came about.
func (p *page) method(o *options) {
	p.line("\n### Method\n")
	p.line("- A cell is the median of %d round(s), with the lowest and highest in brackets; a ratio divides medians. "+
		"The brokers take turns, in alternating order, and %d round(s) before those are discarded.", o.rounds, o.warmUpRounds)
	if o.warmUpRequests > 0 {
		p.line("- Each broker is first warmed by %d small requests. Kafka gets them again until its compiler takes under %.0f%% of its CPU, "+
			"or for %v for each node.", o.warmUpRequests, 100*warmShare, o.warmTime)
	}
	if o.suite.nodes > 0 {
		p.line("- %d node(s) with a replica on each, acks=all, idempotent producers, no compression. Each run has a new topic, "+
			"which is read back with offsets, sequences, counts and CRCs checked. The next run waits until its files are gone, "+
			"dirty pages are written and the broker is at rest.", o.suite.nodes)
	}
	p.line("- MB and GB are powers of ten and count whole batches. CPU is the process's user and system time during the run, " +
		"so write-back by kernel threads, or after the run, is not in it. Resident memory leaves out unmapped page cache.")
	o.suite.method(p, o)
}
