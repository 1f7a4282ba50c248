package classic

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/group/offsets"
)

// CheckCommit returns the error code for a commit of offsets, or 0. A member's commit counts as its heartbeat.
func (g *Group) CheckCommit(c offsets.Commit) int16 {
	if c.Transactional() && c.Anonymous() {
		return 0
	}
	m, code := g.findAt(c.MemberID, c.InstanceID, c.Generation)
	switch {
	case code != 0 || c.Transactional():
		return code
	case g.state == completing:
		return kerr.RebalanceInProgress.Code
	}
	g.keepAlive(m)
	return 0
}

// Subscribes reports whether a topic is in use. For consumers whose subscriptions cannot be read, every topic is.
func (g *Group) Subscribes(topic string) bool {
	if g.subscribed != nil {
		return g.subscribed[topic]
	}
	return g.ProtocolType == ConsumerType
}

// RetentionStart returns the time from which an offset's retention counts, and false if it may not expire now.
func (g *Group) RetentionStart(committedAt int64) (int64, bool) {
	switch {
	case g.ProtocolType == "": // the group only stores offsets
		return committedAt, true
	case g.state == empty && g.since != -1:
		return g.since, true
	}
	return committedAt, g.state == empty || g.state == stable && g.subscribed != nil
}

// readSubscriptions notes which topics are in use, if the members' metadata says.
func (g *Group) readSubscriptions() {
	g.subscribed = nil
	if g.ProtocolType != ConsumerType {
		return
	}
	subscribed := map[string]bool{}
	for _, m := range g.Members {
		topics, ok := subscribedTopics(m.Protocols.Metadata(g.Protocol))
		if !ok {
			return
		}
		for _, topic := range topics {
			subscribed[topic] = true
		}
	}
	g.subscribed = subscribed
}
