// Package clients runs the three main Go clients against the built broker. It needs nothing but Go,
// so it is part of `make test`; test/compat runs the same matrix with every other client as well.
package clients

import (
	"testing"

	"millrace/test/interop"
	"millrace/test/rig"
)

func TestEveryClientReadsEveryOther(t *testing.T) {
	t.Parallel()
	// With no background sync before the kill, recovery has to scan every client's batches.
	b := interop.StartBroker(t, rig.Options{Settings: map[string]string{"log.sync.interval.ms": "600000"}})
	interop.RunMatrix(t, b, []interop.Client{interop.FranzGo, interop.Sarama, interop.KafkaGo})
}

func TestGroupsOutliveTheirCoordinator(t *testing.T) {
	t.Parallel()
	interop.RunGroups(t, []interop.Client{interop.FranzGo, interop.Sarama, interop.KafkaGo})
}
