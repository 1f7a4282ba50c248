package wire

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/broker/admin"
)

func TestPrivateAPI(t *testing.T) {
	c := begin(t)
	reply, err := admin.Call(t.Context(), c.socket, admin.Request{Status: true})
	if !servesPrivateAPI {
		equal(t, "not served", errors.Is(err, admin.ErrNotServed), true)
		return
	}
	must(t, err)
	equal(t, "cluster", reply.Status.Cluster, c.describeCluster().ClusterID)
	for name, request := range map[string]admin.Request{"empty": {}, "negative factor": {Rebalance: &admin.Rebalance{Replicas: -1}}} {
		reply, err = admin.Call(t.Context(), c.socket, request)
		must(t, err)
		equal(t, name+" is refused", reply.Error != "", true)
	}
	c.expectOpen()

	head := func(size int32, version int16) []byte {
		return kbin.AppendInt32(kbin.AppendInt16(kbin.AppendInt16(kbin.AppendInt32(nil, size), admin.Key.Int16()), version), 1)
	}
	for name, frame := range map[string][]byte{
		"not JSON":        append(head(11, 0), 0, 0, '{'),
		"a cut header":    append(head(10, 0), 0, 9),
		"a later version": append(head(12, 1), 0, 0, '{', '}'),
		"too large":       head(100*mebibyte+1, 0),
	} {
		c.run(name, func(_ *testing.T, c *conn) {
			c.write(frame)
			c.expectClosed()
		})
	}
}
