package consumer

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/assignor"
	"millrace/broker/group/base"
	"millrace/broker/group/offsets"
)

// CheckCommit returns the error code for a commit of offsets, or 0.
// It accepts an old epoch for partitions that the member has owned ever since.
func (g *Group) CheckCommit(c offsets.Commit) int16 {
	switch m := g.members[c.MemberID]; {
	case c.Transactional() && c.Anonymous() && c.Generation == -1:
		return 0
	case m == nil:
		return kerr.UnknownMemberID.Code
	case !c.Transactional() && !c.KIP848 && !m.Classic:
		return kerr.UnsupportedVersion.Code
	case c.Generation == m.Epoch || c.Generation < m.Epoch && m.ownedSince(c):
		return 0
	case m.Classic:
		return kerr.IllegalGeneration.Code
	}
	return c.Code(kerr.StaleMemberEpoch)
}

func (m *Member) ownedSince(c offsets.Commit) bool {
	for topicID, index := range c.Partitions {
		p := assignor.Partition{Topic: topicID, Index: index}
		since, owned := m.Assigned[p]
		if !owned {
			since, owned = m.Revoking[p]
		}
		if !owned || c.Generation < since {
			return false
		}
	}
	return true
}

// CheckFetch returns the error code for a fetch of offsets, or 0.
func (g *Group) CheckFetch(asked kmsg.OffsetFetchRequestGroup) int16 {
	switch m := g.members[base.Text(asked.MemberID)]; {
	case asked.MemberID == nil && asked.MemberEpoch < 0:
		return 0
	case asked.MemberID == nil:
		return kerr.UnknownServerError.Code
	case m == nil:
		return kerr.UnknownMemberID.Code
	case m.Epoch == asked.MemberEpoch:
		return 0
	case m.Classic:
		return kerr.IllegalGeneration.Code
	}
	return kerr.StaleMemberEpoch.Code
}

// Subscribes reports whether any member subscribes to a topic.
func (g *Group) Subscribes(topic string) bool { return g.subscriptions.topics[topic] > 0 }

// RetentionStart counts an offset's retention from its commit.
func (*Group) RetentionStart(committedAt int64) (int64, bool) { return committedAt, true }
