// Package config declares every broker and topic setting, under Kafka's names, in one table. The
// table drives parsing, defaults, what clients are told, and docs/reference/settings.md.
//
// A setting takes effect or is refused. The exceptions are the settings file and the KAFKA_ environment,
// which Millrace shares with Kafka's own images and tools. There Load ignores, and reports, the settings
// whose loss cannot delete, expose or misplace data.
//
// Broker and Topic are plain values. A copy is independent of its original, and may be read from
// any number of goroutines.
package config
