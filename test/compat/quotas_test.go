//go:build compat

package compat

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/interop"
	"millrace/test/rig"
)

type throttleHook chan time.Duration

func (h throttleHook) OnBrokerThrottle(_ kgo.BrokerMetadata, wait time.Duration, _ bool) {
	select {
	case h <- wait:
	default:
	}
}

func TestStockToolManagesQuotas(t *testing.T) {
	k := tools{interop.StartBroker(t, rig.Options{})}
	const topic = "limited"
	interop.CreateTopic(t, k.broker, topic, 1)
	configs := func(args ...string) []string { return k.run(t, "ConfigCommand", "", args...) }
	configs("--alter", "--user", "ANONYMOUS", "--client-defaults", "--add-config", "producer_byte_rate=1000,consumer_byte_rate=1000")
	wantMatch(t, configs("--describe", "--entity-type", "users", "--entity-type", "clients"),
		`user-principal 'ANONYMOUS', the default client-id are .*producer_byte_rate=1000\.0`)

	// Each record is more than the quota's whole window.
	value, throttled := strings.Repeat("x", 10_500), make(throttleHook, 1)
	client := interop.Connect(t, k.broker, kgo.WithHooks(throttled), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err := client.ProduceSync(interop.Context(t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	select {
	case <-throttled:
	case <-interop.Context(t).Done():
		t.Fatal("the producer was not throttled")
	}
	configs("--alter", "--user", "ANONYMOUS", "--client-defaults", "--delete-config", "producer_byte_rate")
	if err := client.ProduceSync(interop.Context(t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr(); err != nil ||
		len(throttled) > 0 {
		t.Fatalf("without its quota the producer was throttled %d times (%v)", len(throttled), err)
	}
	wantLines(t, k.run(t, "consumer.ConsoleConsumer", "", "--topic", topic, "--partition", "0", "--offset", "earliest", "--max-messages",
		"2"), value, value)
}
