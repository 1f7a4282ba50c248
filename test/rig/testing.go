package rig

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Timeout bounds a test's wait for something that must happen. No passing run comes near it.
const Timeout = 90 * time.Second

// Must ends the test if there is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until check returns nil. It ends the test after Timeout, or as soon as the test has failed.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	err := Poll(context.Background(), Timeout, 25*time.Millisecond, func() error {
		t.Helper()
		err := check()
		if err != nil && t.Failed() {
			t.Fatalf("stopped waiting until %s: %v", what, err)
		}
		return err
	})
	if err != nil {
		t.Fatalf("until %s: %v", what, err)
	}
}

// CloseAfter kills the nodes when the test ends, and shows their last output if it has failed. A node's panic fails it.
func (c *Cluster) CloseAfter(t testing.TB) {
	t.Cleanup(func() {
		c.Close()
		for _, b := range c.Nodes {
			if t.Failed() || strings.Contains(b.Output(), "panic") {
				t.Errorf("%s node %d printed:\n%s", b.options.Kind, b.ID, b.LastOutput())
			}
		}
	})
}

// Client returns a franz-go client of the cluster that is quick to try again, and lasts until the test ends.
func (c *Cluster) Client(t testing.TB, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.AlwaysRetryEOF(), // or a node killed just after a connection opens is taken for one that wants SASL
		kgo.SeedBrokers(c.Seeds()...), kgo.MetadataMinAge(50 * time.Millisecond), kgo.MetadataMaxAge(time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }), kgo.DisableClientMetrics(),
	}, options...)...)
	Must(t, err)
	t.Cleanup(client.Close)
	return client
}
