package console

import "slices"

// Reading is the values of some counters on one node. The pages work out rates from one reading to the next.
type Reading struct {
	Millis int64             `json:"millis"` // since the node started
	Counts map[string]uint64 `json:"counts"`
}

// readings are by node.
type readings map[int32]Reading

// topicTraffic returns nil unless every replica on the nodes that are up has been counted, since a part would pass for the whole.
// A node of the previous release answers without a reading.
func topicTraffic(found map[int32]NodeStats, up []int32, topic topicRow) readings {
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

func replyErrors(found map[int32]NodeStats) readings {
	all := readings{}
	for node, f := range found {
		if f.ReplyErrors != nil {
			all[node] = *f.ReplyErrors
		}
	}
	return all
}
