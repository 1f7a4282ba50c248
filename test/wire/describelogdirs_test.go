package wire

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *conn) logDir(topics []kmsg.DescribeLogDirsRequestTopic) kmsg.DescribeLogDirsResponseDir {
	c.t.Helper()
	return only(c.t, call[*kmsg.DescribeLogDirsResponse](c, &kmsg.DescribeLogDirsRequest{Topics: topics}).Dirs)
}

func TestDescribeLogDirs(t *testing.T) {
	shared := begin(t)
	tp, b := shared.newTopic(2), batchOf(3)
	shared.fill(tp.partition(1), b)
	shared.eachVersion(kmsg.DescribeLogDirs, func(t *testing.T, c *conn, version int16) {
		dir := c.logDir([]kmsg.DescribeLogDirsRequestTopic{
			{Topic: tp.name, Partitions: []int32{1, 2}},
			{Topic: missingTopic.name, Partitions: []int32{0}},
		})
		equal(t, "topics", dir.Topics, []kmsg.DescribeLogDirsResponseDirTopic{
			{Topic: tp.name, Partitions: []kmsg.DescribeLogDirsResponseDirTopicPartition{{Partition: 1, Size: int64(len(b.bytes()))}}},
		})
		equal(t, "code", code(dir.ErrorCode), none)
		equal(t, "an absolute path", filepath.IsAbs(dir.Dir), true)
		equal(t, "gives the space", 0 < dir.UsableBytes && dir.UsableBytes <= dir.TotalBytes, version >= 4)
		equal(t, "cordoned", dir.IsCordoned, false)
		equal(t, "an empty list", c.logDir([]kmsg.DescribeLogDirsRequestTopic{}).Topics, nil)
		equal(t, "a null list has all", slices.ContainsFunc(c.logDir(nil).Topics, func(got kmsg.DescribeLogDirsResponseDirTopic) bool {
			return got.Topic == tp.name && len(got.Partitions) == 2
		}), true)
	})
}
