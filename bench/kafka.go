package main

import (
	"os/exec"
	"path/filepath"
	"strings"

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
