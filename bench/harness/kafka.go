package harness

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/test/rig"
)

// kafkaJVMFlags are those that Kafka's documentation advises, and those of kafka-run-class.sh. The heap
// is that of kafka-server-start.sh: the documentation's 6 GiB would flatter Millrace's use of memory.
var kafkaJVMFlags = []string{
	"-Xmx1G", "-Xms1G", "-server", "-XX:MetaspaceSize=96m", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
	"-XX:InitiatingHeapOccupancyPercent=35", "-XX:G1HeapRegionSize=16M", "-XX:MinMetaspaceFreeRatio=50",
	"-XX:MaxMetaspaceFreeRatio=80", "-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15", "-Djava.awt.headless=true",
}

// kafkaSettings are the departures from Kafka's defaults.
func kafkaSettings() map[string]string {
	return map[string]string{
		// Kafka ships with socket buffers fixed at 100 KiB, less than one request here. With -1
		// the kernel sizes them, as it does for Millrace.
		"socket.send.buffer.bytes":    "-1",
		"socket.receive.buffer.bytes": "-1",
		// A deleted topic's files would otherwise stay for a minute, into the next runs.
		"log.segment.delete.delay.ms": "100",
		"log.initial.task.delay.ms":   "100",
	}
}

// warmShare is the part of a JVM's CPU that its compiler may still take once it counts as warm.
const warmShare = 0.05

// WarmUntilCompiled repeats a pass until the JVMs' compilers have had little to do in two passes running, or the
// time is up. It returns their share of the CPU in the last pass. A process that is no JVM gets one pass.
func WarmUntilCompiled(jvms host.Processes, limit time.Duration, pass func() error) (float64, error) {
	// On few cores a compiler is one among dozens of busy threads, and would take many minutes.
	const favoured = -10
	defer jvms.NiceCompilers(0)
	for start, last := time.Now(), 0.0; ; {
		jvms.NiceCompilers(favoured)
		compiled := jvms.CompilerTime()
		spent, err := jvms.CPUDuring(pass)
		share := float64(jvms.CompilerTime()-compiled) / float64(spent)
		if err != nil || max(share, last) < warmShare || time.Since(start) >= limit {
			return share, err
		}
		last = share
	}
}

// WarmUp sends a subject many small requests, and fetches them back. The JVM optimises a method after some 15,000
// calls, and a whole round of large requests makes a tenth of that.
func (o *Options) WarmUp(ctx context.Context, s *Subject) error {
	const recordBytes, batchBytes = 1 << 10, 4 << 10
	shape := load.Shape{RecordBytes: recordBytes, BatchBytes: batchBytes + recordBytes/2, Connections: o.Connections}
	_, err := WarmUntilCompiled(s.Processes(), o.WarmTime*time.Duration(len(s.Nodes)), func() error {
		return s.WithWriter(ctx, o.Partitions, nil, shape, func(w *load.Writer) error {
			if _, err := w.Flood(ctx, int64(o.WarmUpRequests)*batchBytes); err != nil {
				return err
			}
			return Verify(ctx, w, Size(shape.BatchBytes))
		})
	})
	return err
}

// kafkaVersion names the release of the jars and of the Java that runs them.
func kafkaVersion() (string, error) {
	classpath, err := rig.KafkaClasspath()
	if err != nil {
		return "", err
	}
	const prefix = "kafka-clients-"
	release := "of unknown version"
	if jars, _ := filepath.Glob(filepath.Join(filepath.Dir(classpath), prefix+"*.jar")); len(jars) > 0 {
		release = strings.TrimSuffix(strings.TrimPrefix(filepath.Base(jars[0]), prefix), ".jar")
	}
	output, err := exec.Command("java", "--version").Output()
	java, _, _ := strings.Cut(string(output), "\n")
	return "Apache Kafka " + release + " on " + java, err
}
