package wire

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestBrokerSettings(t *testing.T) {
	t.Parallel()
	const requestMaxBytes = 100_000
	c := dial(t, startBroker(t, map[string]string{
		"auto.create.topics.enable": "false",
		"delete.topic.enable":       "false",
		"message.max.bytes":         "5000",
		"fetch.max.bytes":           "2500",
		"socket.request.max.bytes":  "100000",
	}).Addr)

	c.run("auto.create.topics.enable", func(t *testing.T, c *conn) {
		request := metadataRequest(freshName())
		request.AllowAutoTopicCreation = true
		for _, version := range []int16{0, 13} {
			got := only(t, c.speaking(kmsg.Metadata, version).metadata(request).Topics)
			equal(t, "code", code(got.ErrorCode), unknownTopicOrPartition)
		}
		c.expectNotCreated(*request.Topics[0].Topic)
	})
	c.run("delete.topic.enable", func(_ *testing.T, c *conn) {
		p := c.newPartition()
		c.eachVersion(kmsg.DeleteTopics, func(t *testing.T, c *conn, version int16) {
			equal(t, "code", c.deleteTopic(p.name), since(version, 3, topicDeletionDisabled, invalidRequest))
		})
		c.fill(p, batchOf(1))
	})
	c.run("message.max.bytes", func(t *testing.T, c *conn) {
		p, over := c.newPartition(), batchOf(1).sized(5001)
		equal(t, "over the limit", c.produce(p, over.bytes()), refused(messageTooLarge))
		c.fill(p, batchOf(1).sized(5000))
		c.fill(c.newPartition("max.message.bytes=5001"), over)
	})
	c.run("fetch.max.bytes", func(t *testing.T, c *conn) {
		p, small := c.newPartition(), batchOf(1).sized(1000)
		c.fill(p, batchOf(1).sized(4000), small, small, small)
		equal(t, "one batch over the limit", c.fetchAt(p, 0), read(0, 4, 0))
		equal(t, "as many as fit", c.fetchAt(p, 1), read(0, 4, 1, 2))
		equal(t, "min bytes over the limit", only(t, c.fetch(longPoll(mebibyte, position{p, 1}))), read(0, 4, 1, 2))
	})
	c.run("socket.request.max.bytes", func(t *testing.T, c *conn) {
		p := c.newPartition("max.message.bytes=200000")
		overhead := len(c.another().frame(produceRequest(-1, p, make([]byte, 90_000)))) - 4 - 90_000
		equal(t, "at the limit", c.produce(p, batchOf(1).sized(requestMaxBytes-overhead).bytes()), accepted(0))
		c.write(int32Bytes(requestMaxBytes + 1))
		c.expectClosed()
	})
}
