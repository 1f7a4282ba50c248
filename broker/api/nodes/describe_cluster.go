package nodes

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/errcode"
	"millrace/broker/server"
	"millrace/protocol"
)

const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

// DescribeCluster lists the brokers.
func (h *Handler) DescribeCluster(c *server.Conn, request *kmsg.DescribeClusterRequest, response *kmsg.DescribeClusterResponse) {
	switch request.EndpointType {
	case brokerEndpoints:
	case controllerEndpoints:
		response.ErrorCode, response.ErrorMessage = errcode.Describe(protocol.Errorf(kerr.MismatchedEndpointType,
			"Millrace has no separate controller endpoints; use bootstrap.servers"))
		return
	default:
		response.ErrorCode, response.ErrorMessage = errcode.Describe(protocol.Errorf(kerr.UnsupportedEndpointType,
			"unknown endpoint type %d", request.EndpointType))
		return
	}
	response.ClusterID, response.ControllerID = h.Cluster.Dirs.Cluster, h.Cluster.AdminNode()
	for _, e := range h.Cluster.Endpoints(c, h.Cluster.View().State) {
		if e.Up || request.IncludeFencedBrokers {
			response.Brokers = append(response.Brokers,
				kmsg.DescribeClusterResponseBroker{NodeID: e.Node, Host: e.Host, Port: e.Port, Rack: e.Rack, IsFenced: !e.Up})
		}
	}
	if request.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = c.ClusterOperations()
	}
}
