package wire

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *conn) describeCluster() *kmsg.DescribeClusterResponse {
	c.t.Helper()
	return call[*kmsg.DescribeClusterResponse](c, kmsg.NewPtrDescribeClusterRequest())
}

func TestDescribeClusterAgreesWithMetadata(t *testing.T) {
	c := begin(t)
	metadata := c.metadata(metadataRequest())
	b := only(t, metadata.Brokers)
	c.eachVersion(kmsg.DescribeCluster, func(t *testing.T, c *conn, version int16) {
		equal(t, "length of the cluster id", len(c.describeCluster().ClusterID), 22) // a UUID in base64
		for include, operations := range map[bool]int32{false: operationsNotAsked, true: allClusterOperations} {
			request := kmsg.NewPtrDescribeClusterRequest()
			request.IncludeClusterAuthorizedOperations, request.IncludeFencedBrokers = include, include
			equal(t, "reply", call[*kmsg.DescribeClusterResponse](c, request), &kmsg.DescribeClusterResponse{
				Version: version, EndpointType: 1, ClusterID: *metadata.ClusterID, ControllerID: b.NodeID,
				Brokers:                     []kmsg.DescribeClusterResponseBroker{{NodeID: b.NodeID, Host: b.Host, Port: b.Port}},
				ClusterAuthorizedOperations: operations,
			})
		}
	})
}

func TestDescribeClusterEndpointTypes(t *testing.T) {
	begin(t).eachVersionFrom(kmsg.DescribeCluster, 1, func(t *testing.T, c *conn, _ int16) {
		for endpoint, want := range map[int8]code{0: unsupportedEndpointType, 2: mismatchedEndpointType, 3: unsupportedEndpointType} {
			reply := call[*kmsg.DescribeClusterResponse](c, &kmsg.DescribeClusterRequest{EndpointType: endpoint})
			equal(t, "code", code(reply.ErrorCode), want)
			equal(t, "brokers", len(reply.Brokers), 0)
		}
	})
}
