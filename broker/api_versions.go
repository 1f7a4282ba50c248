package broker

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Clients choose the protocol of their transactions by this feature's level.
const (
	transactionFeature = "transaction.version"
	kip890             = 2
)

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func (c *conn) apiVersions(request *kmsg.ApiVersionsRequest, response *kmsg.ApiVersionsResponse) {
	addressed := request.Version >= 5 && request.ClusterID != nil
	switch {
	case request.Version >= 3 && (!softwareName.MatchString(request.ClientSoftwareName) || !softwareName.MatchString(request.ClientSoftwareVersion)),
		request.Version >= 5 && addressed != (request.NodeID != -1):
		response.ErrorCode = kerr.InvalidRequest.Code
	case addressed && (*request.ClusterID != c.dir.Cluster || request.NodeID != c.config.NodeID):
		response.ErrorCode = kerr.RebootstrapRequired.Code
	default:
		for _, a := range c.apis {
			if !a.private() {
				response.ApiKeys = append(response.ApiKeys, a.advertised())
			}
		}
		response.SupportedFeatures = []kmsg.ApiVersionsResponseSupportedFeature{{Name: transactionFeature, MinVersion: kip890, MaxVersion: kip890}}
		response.FinalizedFeatures = []kmsg.ApiVersionsResponseFinalizedFeature{{Name: transactionFeature, MinVersionLevel: kip890, MaxVersionLevel: kip890}}
		response.FinalizedFeaturesEpoch = 0
	}
}

func (a api) advertised() kmsg.ApiVersionsResponseApiKey {
	versions := kmsg.NewApiVersionsResponseApiKey()
	versions.ApiKey, versions.MinVersion, versions.MaxVersion = a.key.Int16(), a.oldest, a.newest
	if a.key == kmsg.Produce {
		// As in Kafka: librdkafka compresses nothing unless it sees version 0, which it never sends.
		versions.MinVersion = 0
	}
	return versions
}

// refuseAPIVersions answers in version 0, which every client can read, so that it asks again.
func (c *conn) refuseAPIVersions(a api) error {
	response := kmsg.NewPtrApiVersionsResponse()
	response.ErrorCode, response.ApiKeys = kerr.UnsupportedVersion.Code, []kmsg.ApiVersionsResponseApiKey{a.advertised()}
	return c.write(c.request.CorrelationID, response)
}
