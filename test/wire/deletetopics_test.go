package wire

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// deleted is the outcome for one topic. A null name reads as "".
type deleted struct {
	Name string
	ID   [16]byte
	Code code
}

// deleteTopics sends an empty name as null.
func (c *conn) deleteTopics(topics ...topic) map[deleted]int {
	c.t.Helper()
	request := &kmsg.DeleteTopicsRequest{TimeoutMillis: int32(waitTimeout.Milliseconds())}
	for _, tp := range topics {
		entry := kmsg.DeleteTopicsRequestTopic{TopicID: tp.id}
		if tp.name != "" {
			entry.Topic = &tp.name
		}
		request.TopicNames, request.Topics = append(request.TopicNames, tp.name), append(request.Topics, entry)
	}
	outcomes := map[deleted]int{} // Kafka shuffles them
	for _, tp := range call[*kmsg.DeleteTopicsResponse](c, request).Topics {
		outcome := deleted{ID: tp.TopicID, Code: code(tp.ErrorCode)}
		if tp.Topic != nil {
			outcome.Name = *tp.Topic
		}
		outcomes[outcome]++
	}
	return outcomes
}

func (c *conn) deleteTopic(name string) code {
	c.t.Helper()
	for outcome := range c.deleteTopics(topic{name: name}) {
		return outcome.Code
	}
	c.t.Fatal("no outcome")
	return none
}

func TestDeleteTopicsByName(t *testing.T) {
	begin(t).eachVersion(kmsg.DeleteTopics, func(t *testing.T, c *conn, version int16) {
		p := c.newPartition()
		c.fill(p, batchOf(1))
		equal(t, "outcomes", c.deleteTopics(topic{name: missingTopic.name}, topic{name: p.name}, topic{name: "../x"}), map[deleted]int{
			{p.name, since(version, 6, p.id, [16]byte{}), none}:      1,
			{Name: missingTopic.name, Code: unknownTopicOrPartition}: 1,
			{Name: "../x", Code: unknownTopicOrPartition}:            1,
		})
		c.expectGone(p.name)
		equal(t, "produce", c.speaking(kmsg.Produce, 12).produce(p, batchOf(1).bytes()), refused(unknownTopicOrPartition))
		equal(t, "fetch", c.fetchAt(p, 0), unread(unknownTopicID))
		equal(t, "second deletion", c.deleteTopic(p.name), unknownTopicOrPartition)
	})
}

func TestDeleteTopicsByID(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(2)
	equal(t, "outcomes", c.deleteTopics(topic{id: tp.id}, topic{id: missingTopic.id}), map[deleted]int{
		{tp.name, tp.id, none}:                1,
		{"", missingTopic.id, unknownTopicID}: 1,
	})
	c.expectGone(tp.name)
}

func TestDeleteTopicsAmbiguous(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(1)
	byName, byID := topic{name: tp.name}, topic{id: tp.id}
	for name, tc := range map[string]struct {
		topics []topic
		want   topic
	}{
		"neither name nor id":         {[]topic{{}}, topic{}},
		"name and id together":        {[]topic{tp}, tp},
		"name twice":                  {[]topic{byName, byName}, byName},
		"id twice":                    {[]topic{byID, byID}, byID},
		"once by name and once by id": {[]topic{byName, byID}, tp},
	} {
		equal(t, name, c.deleteTopics(tc.topics...), map[deleted]int{{tc.want.name, tc.want.id, invalidRequest}: 1})
	}
	c.catchUp()
	c.fill(tp.partition(0), batchOf(1))
}
