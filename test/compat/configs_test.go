//go:build compat

package compat

import (
	"testing"

	"millrace/test/interop"
)

func (k tools) configs(t *testing.T) {
	const topic = "configured"
	interop.CreateTopic(t, k.broker, topic, 2)
	configs := func(args ...string) []string { return k.run(t, "ConfigCommand", "", args...) }
	wantLines(t, configs("--alter", "--topic", topic, "--add-config", "cleanup.policy=[compact,delete],retention.ms=5000"),
		"Completed updating config for topic configured.")
	configs("--alter", "--topic", topic, "--delete-config", "retention.ms")
	wantLines(t, configs("--describe", "--topic", topic), "Dynamic configs for topic configured are:",
		"  cleanup.policy=compact,delete sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:cleanup.policy=compact,delete, DEFAULT_CONFIG:log.cleanup.policy=delete}")

	configs("--alter", "--broker-defaults", "--add-config", "message.max.bytes=2000000")
	wantMatch(t, configs("--describe", "--broker", "1", "--all"),
		`^  message.max.bytes=2000000 .*\{DYNAMIC_DEFAULT_BROKER_CONFIG:message.max.bytes=2000000, `)

	described := k.run(t, "TopicCommand", "", "--describe", "--topic", topic)
	wantMatch(t, described, `^Topic: configured\tTopicId: \S{22}\tPartitionCount: 2\tReplicationFactor: 1\tConfigs: .*cleanup.policy=compact,delete`)
	wantMatch(t, described, `Topic: configured\tPartition: 1\tLeader: 1\tReplicas: 1\tIsr: 1\t`)
}
