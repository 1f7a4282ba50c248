// Package config declares every broker and topic setting, under Kafka's names, in one table. The
// table drives parsing, defaults, what clients are told, and docs/reference/settings.md.
//
// A setting either takes effect or is refused. The exceptions are in the settings file and the KAFKA_ environment,
// which may have been written for Kafka: there Load ignores, and reports, a Kafka setting if doing so cannot delete,
// expose or misplace data.
//
// To add a setting, give it a field in Broker or Topic and a row in one of the lists that settings.go joins. Then run
// go test ./broker/config -update.
//
// Broker and Topic are plain values. A copy is independent of its original, and may be read from
// any number of goroutines.
package config
