//go:build !portable

package broker

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/quota"
	"millrace/protocol/batch"
)

// Only Linux tells of a close that waits behind unread bytes.
func TestAMuteEndsWithItsClientOrItsBroker(t *testing.T) {
	t.Parallel()
	g := startForQuotas(t)
	g.limit(quota.Produce, 1)
	last := largeProduce(12, 0)
	last.Topics[0].Partitions[0].Records, _ = batch.Single([]byte("last"), time.Now().UnixMilli())
	_, err := g.socket.Write(append(frameOf(largeProduce(12, 0)), frameOf(last)...))
	must(t, errors.Join(err, g.socket.Close()))
	g.until("all that the client sent", func() bool { return g.stored() == 2 })
	if askGuarded[*kmsg.ProduceResponse](g.another(), largeProduce(12, 1)).ThrottleMillis < 2*quotaBatchBytes*900 {
		t.Error("a new connection owes nothing for the old one")
	}
	must(t, g.Close())
}
