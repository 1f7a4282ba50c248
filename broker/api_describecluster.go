package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol"
)

const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func (c *conn) describeCluster(request *kmsg.DescribeClusterRequest, response *kmsg.DescribeClusterResponse) {
	switch request.EndpointType {
	case brokerEndpoints:
	case controllerEndpoints:
		response.ErrorCode, response.ErrorMessage = describe(protocol.Errorf(kerr.MismatchedEndpointType,
			"Millrace has no separate controller endpoints; use bootstrap.servers"))
		return
	default:
		response.ErrorCode, response.ErrorMessage = describe(protocol.Errorf(kerr.UnsupportedEndpointType,
			"unknown endpoint type %d", request.EndpointType))
		return
	}
	self := c.endpoint()
	response.ClusterID, response.ControllerID = c.dir.Cluster, self.node
	response.Brokers = []kmsg.DescribeClusterResponseBroker{{NodeID: self.node, Host: self.host, Port: self.port}}
	if request.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = clusterOperations
	}
}
