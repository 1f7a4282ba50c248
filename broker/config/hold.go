package config

// CleanupHold is the topic setting that restore and import give to what they bring. Kafka lacks it, and
// tools copy a topic's settings to Kafka, so it is described only where a topic has it.
const CleanupHold = "cleanup.hold"

var holdSettings = []setting{{
	topicName: CleanupHold, initial: "false",
	value: boolean(func(b *Broker) *bool { return &b.Topic.CleanupHold }),
	help: "While true, retention and compaction delete none of the topic's records, and groups' offsets in it " +
		"do not expire. `restore` and `import` set it, and `millrace topic resume-cleanup` removes it.",
}}
