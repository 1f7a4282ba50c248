package broker

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/vfs"
)

// describeLogDirs describes this node's one directory, which is cordoned while the node is draining.
func (c *conn) describeLogDirs(request *kmsg.DescribeLogDirsRequest, response *kmsg.DescribeLogDirsResponse) {
	view, asked := c.partitions.View(), selection{}
	for _, t := range request.Topics {
		asked.add(t.Topic, t.Partitions)
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir, dir.IsCordoned = c.dir.Path, view.State.Nodes[c.self.Node].Draining
	if free, total, err := vfs.Space(c.dir.Path); err == nil {
		dir.UsableBytes, dir.TotalBytes = free, total
	} else {
		dir.ErrorCode = kerr.KafkaStorageError.Code
	}
	for _, name := range slices.Sorted(maps.Keys(view.State.Topics)) {
		t := kmsg.DescribeLogDirsResponseDirTopic{Topic: name}
		for i, p := range view.Topic(name).Local {
			if p.Replica != nil && (request.Topics == nil || asked[name][int32(i)]) {
				t.Partitions = append(t.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: int32(i), Size: p.Replica.Log().Size()})
			}
		}
		if len(t.Partitions) > 0 {
			dir.Topics = append(dir.Topics, t)
		}
	}
	response.Dirs = append(response.Dirs, dir)
}
