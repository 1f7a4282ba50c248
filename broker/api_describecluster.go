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
	response.ClusterID, response.ControllerID = c.dir.Cluster, c.adminNode()
	for _, e := range c.endpoints(c.partitions.View().State) {
		if e.up || request.IncludeFencedBrokers {
			response.Brokers = append(response.Brokers,
				kmsg.DescribeClusterResponseBroker{NodeID: e.node, Host: e.host, Port: e.port, Rack: e.rack, IsFenced: !e.up})
		}
	}
	if request.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = c.clusterOperations()
	}
}
