package console

import (
	"slices"

	"millrace/broker/console/stats"
)

// readings are by node.
type readings map[int32]stats.Reading

// topicTraffic returns nil unless every replica on the nodes that are up has been counted, since a part would pass for the whole.
// A node of the previous release answers without a reading.
func topicTraffic(found map[int32]stats.Node, up []int32, topic topicRow) readings {
	all := readings{}
	for _, p := range topic.placement {
		for _, node := range p.Replicas {
			if reading, counted := found[node].TopicTraffic[topic.Name]; counted {
				all[node] = reading
			} else if slices.Contains(up, node) {
				return nil
			}
		}
	}
	return all
}

func replyErrors(found map[int32]stats.Node) readings {
	all := readings{}
	for node, f := range found {
		if f.ReplyErrors != nil {
			all[node] = *f.ReplyErrors
		}
	}
	return all
}
