package classic

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// FuzzSubscription checks that no member's metadata makes the decoders panic.
func FuzzSubscription(f *testing.F) {
	f.Add((&kmsg.ConsumerMemberMetadata{Version: 3, Topics: []string{"apples"}}).AppendTo(nil))
	f.Fuzz(func(_ *testing.T, metadata []byte) {
		subscribedTopics(metadata)
		ReadSubscription(metadata)
	})
}
