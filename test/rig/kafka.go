package rig

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// CacheDir holds what the scripts download: Kafka's jars and the other clients.
func CacheDir() string {
	if dir := os.Getenv("MILLRACE_TEST_CACHE"); dir != "" {
		return dir
	}
	return filepath.Join(os.Getenv("HOME"), ".cache", "millrace")
}

// KafkaClasspath is the class path of the reference Kafka, its clients and its tools.
func KafkaClasspath() (string, error) {
	dir := filepath.Join(CacheDir(), "kafka")
	if _, err := os.Stat(filepath.Join(dir, "pom.xml")); err != nil {
		return "", fmt.Errorf("no Kafka jars (run scripts/fetch-kafka.sh): %w", err)
	}
	return filepath.Join(dir, "*"), nil
}

func (b *Broker) prepareKafka(controllerAddr string) ([]string, error) {
	classpath, err := KafkaClasspath()
	if err != nil {
		return nil, err
	}
	settings := map[string]string{
		"process.roles":             "broker,controller",
		"node.id":                   "1",
		"controller.quorum.voters":  "1@" + controllerAddr,
		"listeners":                 "PLAINTEXT://" + b.Addr + ",CONTROLLER://" + controllerAddr,
		"controller.listener.names": "CONTROLLER",
		"log.dirs":                  b.DataDir,

		"offsets.topic.replication.factor":         "1",
		"transaction.state.log.replication.factor": "1",
		"transaction.state.log.min.isr":            "1",
		"group.initial.rebalance.delay.ms":         "0",
	}
	maps.Copy(settings, b.options.Settings)
	var text strings.Builder
	for name, value := range settings {
		fmt.Fprintf(&text, "%s=%s\n", name, value)
	}
	file := filepath.Join(b.options.Dir, "server.properties")
	if err := os.WriteFile(file, []byte(text.String()), 0o600); err != nil {
		return nil, err
	}
	format := exec.Command("java", "-XX:TieredStopAtLevel=1", "-cp", classpath, "kafka.tools.StorageTool",
		"format", "--cluster-id", "cmVmZXJlbmNlLWthZmthIQ", "--config", file)
	if output, err := format.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("format Kafka's storage: %w\n%s", err, output)
	}
	return slices.Concat([]string{"java"}, b.options.JVMFlags, []string{"-cp", classpath, "kafka.Kafka", file}), nil
}
