package wire

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestWithNoTransactionCoordinator(t *testing.T) {
	c := begin(t)
	if hasTransactions {
		// Kafka has none while it cannot create the topic that holds its state.
		c = dial(t, startBroker(t, map[string]string{"transaction.state.log.replication.factor": "3"}).Addr)
	}
	c.run("FindCoordinator", noCoordinatorIsFound)
	c.run("transactions", noTransactionBegins)
}

func noTransactionBegins(t *testing.T, c *conn) {
	reply := c.initProducerID(&kmsg.InitProducerIDRequest{TransactionalID: new("a"), TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1})
	if got := code(reply.ErrorCode); got != notCoordinator && got != coordinatorNotAvailable || reply.ProducerID != -1 {
		t.Errorf("InitProducerId gave %v and id %d", got, reply.ProducerID)
	}

	p, b := c.newPartition(), batchOf(1).from(c.newProducerID(), 0, 0)
	b.Attributes = transactionalBit
	request := produceRequest(-1, p, b.bytes())
	request.TransactionID = new("a")
	c.send(request)
	if c.receiveProduced().Code == none {
		t.Error("a transactional batch was accepted")
	}
	c.expectBounds(p, 0, 0)
}

func noCoordinatorIsFound(_ *testing.T, c *conn) {
	c.eachVersionFrom(kmsg.FindCoordinator, 1, func(t *testing.T, c *conn, version int16) {
		reply := call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKey: "a", CoordinatorKeys: []string{"a", "b"}})
		type coordinator struct {
			Key        string
			Code       code
			Node, Port int32
		}
		if version < 4 {
			equal(t, "coordinator", coordinator{"", code(reply.ErrorCode), reply.NodeID, reply.Port}, coordinator{"", coordinatorNotAvailable, -1, -1})
			return
		}
		var got []coordinator
		for _, found := range reply.Coordinators {
			got = append(got, coordinator{found.Key, code(found.ErrorCode), found.NodeID, found.Port})
		}
		equal(t, "coordinators", got, []coordinator{{"a", coordinatorNotAvailable, -1, -1}, {"b", coordinatorNotAvailable, -1, -1}})
	})
}
