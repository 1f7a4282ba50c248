package wire

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const preferred, unclean = 0, 1

type electionResult struct {
	Code    code
	Message string
}

func (c *conn) elect(kind int8, p partition) (result electionResult) {
	c.t.Helper()
	request := kmsg.NewPtrElectLeadersRequest()
	request.ElectionType, request.Topics = kind, []kmsg.ElectLeadersRequestTopic{{Topic: p.name, Partitions: []int32{p.index}}}
	got := only(c.t, only(c.t, call[*kmsg.ElectLeadersResponse](c, request).Topics).Partitions)
	result.Code = code(got.ErrorCode)
	if got.ErrorMessage != nil {
		result.Message = *got.ErrorMessage
	}
	return result
}

func TestElectLeadersWithNothingToDo(t *testing.T) {
	shared := begin(t)
	p := shared.newPartition()
	shared.eachVersion(kmsg.ElectLeaders, func(t *testing.T, c *conn, _ int16) {
		equal(t, "preferred", c.elect(preferred, p).Code, electionNotNeeded)
		equal(t, "unclean", c.elect(unclean, p).Code, electionNotNeeded)
		equal(t, "unknown topic", c.elect(preferred, missingTopic.partition(0)).Code, unknownTopicOrPartition)
		equal(t, "unknown partition", c.elect(preferred, p.partition(1)).Code, unknownTopicOrPartition)
		for _, got := range call[*kmsg.ElectLeadersResponse](c, kmsg.NewPtrElectLeadersRequest()).Topics {
			if got.Topic == p.name {
				equal(t, "results when asked for all", got.Partitions, nil)
			}
		}
	})
	equal(t, "unknown type", shared.elect(2, p).Code, invalidRequest)
}
