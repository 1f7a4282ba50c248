package operator

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/admin"
	"millrace/protocol"
)

// sizes leaves unknown the partitions whose leaders do not answer, or are of a release that does not say.
func (h *Handler) sizes(ctx context.Context, topic string) (sizes []admin.PartitionSize, _ error) {
	t := h.Cluster.FreshState(ctx).Topics[topic]
	if t == nil {
		return nil, protocol.Errorf(kerr.UnknownTopicOrPartition, "there is no topic %q", topic)
	}
	groups := groupsOf(t)
	leaders := h.LeaderOffsets(ctx, groups)
	for i, group := range groups {
		leader := leaders[group]
		size := admin.PartitionSize{Partition: int32(i), LocalBytes: leader.LocalBytes}
		if leader.LocalBytes != nil {
			size.RemoteBytes = new(leader.Remote.Bytes())
		}
		for j := 0; leader.Remote != nil && j < len(leader.Remote.Inherited); j++ {
			root, _, _ := strings.Cut(leader.Remote.Inherited[j].Dir, "/")
			size.Inherited = append(size.Inherited, root)
		}
		sizes = append(sizes, size)
	}
	return sizes, nil
}
