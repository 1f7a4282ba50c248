package wire

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// initProducerID retries while the broker is still getting a block of ids.
func (c *conn) initProducerID(request *kmsg.InitProducerIDRequest) (reply *kmsg.InitProducerIDResponse) {
	c.t.Helper()
	eventually(c.t, "producer ids are available", func() bool {
		reply = call[*kmsg.InitProducerIDResponse](c, request)
		return code(reply.ErrorCode) != coordinatorLoadInProgress
	})
	return reply
}

func (c *conn) newProducerID() int64 {
	c.t.Helper()
	reply := c.initProducerID(kmsg.NewPtrInitProducerIDRequest())
	if reply.ErrorCode != 0 || reply.ProducerID < 0 || reply.ProducerEpoch != 0 {
		c.t.Fatalf("want a new producer id at epoch 0, got %+v", reply)
	}
	return reply.ProducerID
}

func TestInitProducerIDGivesDistinctIDs(t *testing.T) {
	seen := map[int64]bool{}
	begin(t).eachVersion(kmsg.InitProducerID, func(t *testing.T, c *conn, _ int16) {
		for range 200 { // over all versions, more than Kafka's block of 1,000
			id := c.newProducerID()
			if seen[id] {
				t.Fatalf("id %d was given twice", id)
			}
			seen[id] = true
		}
	})
}

// Without a transactional id there is no epoch to bump: the producer starts afresh.
func TestInitProducerIDWithCurrentID(t *testing.T) {
	begin(t).eachVersionFrom(kmsg.InitProducerID, 3, func(t *testing.T, c *conn, _ int16) {
		request := kmsg.NewPtrInitProducerIDRequest()
		request.ProducerID, request.ProducerEpoch = c.newProducerID(), 0
		reply := c.initProducerID(request)
		if reply.ErrorCode != 0 || reply.ProducerID == request.ProducerID || reply.ProducerEpoch != 0 {
			t.Errorf("want an id other than %d, at epoch 0; got %+v", request.ProducerID, reply)
		}
	})
}

func TestInitProducerIDInvalid(t *testing.T) {
	c := begin(t)
	for name, request := range map[string]*kmsg.InitProducerIDRequest{
		"empty transactional id": {TransactionalID: new(""), TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1},
		"id without an epoch":    {ProducerID: 5, ProducerEpoch: -1},
		"epoch without an id":    {ProducerID: -1, ProducerEpoch: 0},
	} {
		want := &kmsg.InitProducerIDResponse{Version: 5, ErrorCode: int16(invalidRequest), ProducerID: -1, ProducerEpoch: -1}
		equal(t, name, c.initProducerID(request), want)
	}
}
