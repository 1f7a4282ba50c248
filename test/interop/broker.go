package interop

import (
	"context"
	"maps"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/rig"
)

// waitTimeout turns a hang into a failure that names its step. No passing run comes near it.
const waitTimeout = 2 * time.Minute

// Context bounds one step of a test.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	t.Cleanup(cancel)
	return ctx
}

// Await polls until check returns nil, and fails the test with its last error if it never does.
func Await(t *testing.T, check func() error) {
	t.Helper()
	rig.Must(t, rig.Poll(t.Context(), waitTimeout, 50*time.Millisecond, check))
}

// StartBroker runs the target broker until the test ends, and shows its output if the test fails.
// It takes the settings and the wrapper from options, and fills in the rest.
func StartBroker(t *testing.T, options rig.Options) *rig.Broker {
	t.Helper()
	settings := map[string]string{"log.retention.ms": "-1"} // the samples are dated years ago
	if rig.Target() == rig.Kafka {
		// After kill -9, Kafka refuses its own broker until the previous session has expired.
		settings["broker.session.timeout.ms"] = "3000"
		settings["broker.heartbeat.interval.ms"] = "300"
	}
	maps.Copy(settings, options.Settings)
	options.Kind, options.Dir, options.Settings = rig.Target(), t.TempDir(), settings
	options.JVMFlags = rig.QuickJVM
	b, err := rig.Start(options)
	rig.Must(t, err)
	rig.ClusterOf(b).CloseAfter(t)
	return b
}

// CrashAndRestart ends the broker with kill -9 and runs it again on the same data.
func CrashAndRestart(t *testing.T, b *rig.Broker) {
	t.Helper()
	b.Kill()
	rig.Must(t, b.Run())
	AwaitLeaders(t, b)
}

// Connect returns a franz-go client that lasts until the test ends.
func Connect(t *testing.T, b *rig.Broker, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := newFranzClient(b.Addr, options...)
	rig.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

// CreateTopic creates a topic and returns once it takes traffic.
func CreateTopic(t *testing.T, b *rig.Broker, topic string, partitions int) {
	t.Helper()
	if _, err := kadm.NewClient(Connect(t, b)).CreateTopic(Context(t), int32(partitions), 1, nil, topic); err != nil {
		t.Fatalf("create topic %s: %v", topic, err)
	}
	AwaitLeaders(t, b, topic)
}

// AwaitLeaders waits until Kafka leads every partition of the topics, or of all topics if none is named.
// Kafka gets there a moment after it reports a start or a creation. Millrace must lead them by then,
// so for it this returns at once.
func AwaitLeaders(t *testing.T, b *rig.Broker, topics ...string) {
	t.Helper()
	if rig.Target() != rig.Kafka {
		return
	}
	admin, ctx := kadm.NewClient(Connect(t, b)), Context(t)
	Await(t, func() error {
		ends, err := admin.ListEndOffsets(ctx, topics...)
		if err != nil {
			return err
		}
		return ends.Error()
	})
}
