package peer

import (
	"context"
	_ "embed" // for the driver's source
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"millrace/test/rig"
)

//go:embed ToolsDriver.java
var toolsDriver []byte

// Tools runs the classes behind kafka-producer-perf-test.sh and kafka-consumer-perf-test.sh.
type Tools struct {
	*Process
	dir string
}

// StartTools keeps its files in dir.
func StartTools(dir string) (*Tools, error) {
	classpath, err := rig.KafkaClasspath()
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "ToolsDriver.java"), toolsDriver, 0o600); err != nil {
		return nil, err
	}
	p, err := Start(dir, "perf-test", "java", "-Xmx1g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
		"-cp", classpath, "ToolsDriver.java")
	return &Tools{Process: p, dir: dir}, err
}

// Produce returns the tool's records per second. The value comes from a file, since the tool would
// otherwise spend its time drawing random bytes.
func (t *Tools) Produce(ctx context.Context, addr, topic string, records, recordBytes, batchBytes int) (perSecond float64, err error) {
	payload := filepath.Join(t.dir, "payload")
	if err := os.WriteFile(payload, []byte(strings.Repeat("x", recordBytes)), 0o600); err != nil {
		return 0, err
	}
	answer, err := t.Ask(ctx, "ProducerPerformance", "--bootstrap-server", addr, "--topic", topic, "--num-records", strconv.Itoa(records),
		"--payload-file", payload, "--throughput", "-1", "--command-property", "acks=all", "batch.size="+strconv.Itoa(batchBytes))
	if err != nil {
		return 0, err
	}
	var sent int
	if _, err := fmt.Sscanf(answer, "%d records sent, %f records/sec", &sent, &perSecond); err != nil || sent != records {
		return 0, t.explain(fmt.Errorf("asked for %d records, the producer says %q", records, answer))
	}
	return perSecond, nil
}

// Consume returns the tool's records per second once it has joined its group. It fails unless it
// reads just so many.
func (t *Tools) Consume(ctx context.Context, addr, topic string, records int) (perSecond float64, err error) {
	answer, err := t.Ask(ctx, "ConsumerPerformance", "--bootstrap-server", addr, "--topic", topic, "--num-records", strconv.Itoa(records),
		"--group", topic, "--timeout", "60000")
	if err != nil {
		return 0, err
	}
	const columns, countAt, rateAt = 10, 4, 9
	fields := strings.Split(answer, ", ")
	if len(fields) != columns || fields[countAt] != strconv.Itoa(records) {
		return 0, t.explain(errors.New("with " + strconv.Itoa(records) + " records written, the consumer says: " + answer))
	}
	return strconv.ParseFloat(fields[rateAt], 64)
}
