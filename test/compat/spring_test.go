//go:build compat

package compat

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/interop"
)

// TestSpringKafka follows the orders of apps/Billing.java through every topic.
func TestSpringKafka(t *testing.T) {
	t.Parallel()
	s := startDeployment(t)
	s.createTopic("payments", 1) // for KafkaAdmin to grow and to configure
	billing := s.application("Billing", "apps/Billing.java")
	billing.env = []string{"JAVA_TOOL_OPTIONS=-Dseeds=" + s.seeds}
	s.launch("the application", billing)

	s.wantValues("invoices-dlt", kgo.ReadCommitted(), "unpayable")
	s.wantValues("invoices-retry-200", kgo.ReadCommitted(), "unpayable")
	s.wantValues("invoices-retry-100", kgo.ReadCommitted(), "flaky", "unpayable")
	s.wantValues("payments", kgo.ReadCommitted(), "plain", "flaky")
	s.wantValues("invoices", kgo.ReadCommitted(), "plain", "flaky", "unpayable")
	s.wantValues("invoices", kgo.ReadUncommitted(), "plain", "flaky", "flaky", "unpayable")
	s.wantValues("orders", kgo.ReadUncommitted(), "withdrawn", "plain", "flaky", "unpayable")
	s.awaitOffset("invoicing", "orders", 5) // four orders and the marker of an abort

	topics, err := kadm.NewClient(s.connect()).ListTopics(interop.Context(t), "payments")
	if got := len(topics["payments"].Partitions); got != 2 {
		t.Errorf("payments has %d partitions, want 2: %v", got, err)
	}
	configs, err := s.admin.DescribeTopicConfigs(interop.Context(t), "payments")
	s.must(err)
	if !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.Key == "retention.ms" && c.MaybeValue() == "86400000" }) {
		t.Errorf("KafkaAdmin did not set retention.ms: %+v", configs)
	}
}
