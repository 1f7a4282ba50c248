package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol"
)

var errNoCoordinators = protocol.Errorf(kerr.CoordinatorNotAvailable,
	"Millrace has no consumer groups or transactions; assign partitions to the consumer directly")

// findCoordinator never finds one. It is served because librdkafka uses lz4 only with a broker that
// advertises it.
func (c *conn) findCoordinator(request *kmsg.FindCoordinatorRequest, response *kmsg.FindCoordinatorResponse) {
	c.noisy.Warn().Str("clientId", c.request.ClientID()).Msg("a client asked for a coordinator: " + errNoCoordinators.Error())
	code, message := describe(errNoCoordinators)
	response.ErrorCode, response.ErrorMessage, response.NodeID, response.Port = code, message, -1, -1
	for _, key := range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators,
			kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: code, ErrorMessage: message})
	}
}
