package harness

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"

	"millrace/bench/host"
	"millrace/bench/report"
	"millrace/test/rig"
)

// Setup says in Markdown what the session runs, and on what.
func (s *Session) Setup() (string, error) {
	m, err := host.Describe(s.Dir)
	if err != nil {
		return "", err
	}
	var p report.Page
	p.Line("### Hardware and software\n")
	p.Line("- %s, %d cores shared by broker and generator, %v of memory, Linux %s, data on %s. Load average beforehand: %s.",
		m.CPU, m.Cores, Size(m.MemoryBytes), m.Kernel, m.FileSystem, m.LoadAverage)
	if m.CongestionControl == "reno" {
		p.Line("- Loopback TCP with reno congestion control.")
	} else {
		p.Line("- **Loopback TCP with %s congestion control, not reno.** Its pacing may limit both brokers and hide their differences.",
			m.CongestionControl)
	}
	for _, kind := range s.Options.Brokers {
		version, err := s.Options.versionOf(kind)
		if err != nil {
			return "", fmt.Errorf("find the version of %s: %w", kind, err)
		}
		if version != "" {
			p.Line("- %s, with %s.", version, describeSettings(s.Options.Settings[kind]))
		}
	}
	return p.String(), nil
}

// versionOf is empty for the kinds whose version is fixed by scripts/fetch-peers.sh, or that have none.
func (o *Options) versionOf(kind rig.Kind) (string, error) {
	switch {
	case kind == rig.Kafka:
		version, err := kafkaVersion()
		return fmt.Sprintf("%s, under the flags of its start script (`%s`)", version, strings.Join(kafkaJVMFlags, " ")), err
	case kind == rig.Millrace:
		binary, err := rig.Binary()
		if err != nil {
			return "", err
		}
		return millraceVersion(binary)
	case kind == report.Baseline && o.Baseline != "":
		version, err := millraceVersion(o.Baseline)
		return "The baseline is " + version, err
	}
	return "", nil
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
