//go:build compat

package compat

import (
	"testing"

	"millrace/test/interop"
	"millrace/test/rig"
)

func TestEveryClientReadsEveryOther(t *testing.T) {
	clients := []interop.Client{
		interop.FranzGo, interop.Sarama, interop.KafkaGo,
		javaClient(t), kcatClient(t), confluentKafka(t), kafkaPython(t), kafkaJS(t),
	}
	b := interop.StartBroker(t, rig.Options{})
	written := interop.RunMatrix(t, b, clients)

	t.Run("DumpLogSegments", func(t *testing.T) {
		counts := map[interop.Partition]int{}
		for p, records := range written {
			counts[p] = len(records)
		}
		checkDump(t, b, counts)
	})
}
