package metadata

import (
	"encoding/hex"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/acl"
	"millrace/broker/auth"
	"millrace/broker/quota"
	"millrace/protocol"
	"millrace/replication/membership"
)

// State is a cluster's metadata.
type State struct {
	ClusterID      string              `json:"clusterId"`
	Topics         map[string]*Topic   `json:"topics"`
	Removals       map[string][]Member `json:"removals"` // by Raft group: members ordered to delete their replica or witness
	NextProducerID int64               `json:"nextProducerId"`
	// Settings are the dynamic broker settings: by node, or for AllNodes.
	Settings map[NodeID]map[string]string `json:"settings,omitempty"`
	ACLs     *acl.Set                     `json:"acls,omitempty"`
	Users    map[string]User              `json:"users,omitzero"`   // nil until there has been one
	Tokens   map[string]Token             `json:"tokens,omitempty"` // delegation tokens, by id
	Quotas   *quota.Set                   `json:"quotas,omitempty"`

	Mirrors map[string]*Mirror `json:"mirrors,omitempty"`
	// LowestProducerID voids the reserved ids below it, which a mirror's source may have given out too.
	LowestProducerID int64 `json:"lowestProducerId,omitempty"`
	// GroupSettings are the overrides of each group that has any. As in Kafka, they do not depend on the group's existence.
	GroupSettings map[string]map[string]string `json:"groupSettings,omitempty"`
	// DeadLetterOwners says, by group, who chose its dead-letter settings, if ACLs were in force then.
	DeadLetterOwners map[string]auth.Identity `json:"deadLetterOwners,omitempty"`
	// RemoteRoot is the cluster's directory in remote storage. It is empty until a topic is tiered, and then never changes.
	RemoteRoot string `json:"remoteRoot,omitempty"`
	// RemoteRemovals are the deleted topics whose objects are to be deleted.
	RemoteRemovals []TopicID `json:"remoteRemovals,omitempty"`
	// RemoteInherited are the directories of the clusters that this one was restored from, while it may have to delete there.
	RemoteInherited []string `json:"remoteInherited,omitempty"`
	// RemoteClaims are those that may be in remote storage.
	RemoteClaims []RemoteClaim `json:"remoteClaims,omitempty"`

	Nodes        map[NodeID]Node `json:"nodes,omitempty"`
	Voters       []NodeID        `json:"voters,omitempty"`       // of the controller
	NodesVersion uint64          `json:"nodesVersion,omitempty"` // rises when the controller's members change
	Retired      []Member        `json:"retired,omitempty"`      // removed members, which may never register again
	// Version is the newest cluster version that every node supports. It is 0 until every initial node has registered,
	// and never falls. A feature of a later version may be used only once this has reached it.
	Version int `json:"version,omitempty"`
}

// NodeID is a broker's id.
type NodeID = membership.NodeID

// Member is a node with its data directory.
type Member = membership.Member

// TopicID tells a topic from an earlier one of the same name.
type TopicID [16]byte

// MarshalText gives the id in hexadecimal.
func (id TopicID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText reads what MarshalText wrote.
func (id *TopicID) UnmarshalText(text []byte) error {
	if len(text) != 2*len(id) {
		return fmt.Errorf("%q is not a topic id", text)
	}
	_, err := hex.Decode(id[:], text)
	return err
}

// Topic is a topic and where its partitions belong.
type Topic struct {
	Name       string            `json:"name"`
	ID         TopicID           `json:"id"`
	Settings   map[string]string `json:"settings,omitempty"`
	Partitions []Partition       `json:"partitions"`
	// Tiered says that the topic has or has had remote.storage.enable, and so may have objects.
	Tiered bool      `json:"tiered,omitempty"`
	Mirror *Mirrored `json:"mirror,omitempty"` // nil unless the topic is a read-only copy
}

// Group names a partition's Raft group and its directory. The topic's name is there for people, and
// is truncated so that the whole fits in a file name.
func (t *Topic) Group(partition int32) string {
	return t.Name[:min(len(t.Name), 200)] + "-" + strconv.Itoa(int(partition)) + "." + hex.EncodeToString(t.ID[:])
}

// TopicByID returns nil for an unknown id.
func (s *State) TopicByID(id TopicID) *Topic {
	for _, t := range s.Topics {
		if t.ID == id {
			return t
		}
	}
	return nil
}

// PartitionCount is the number of partitions of all topics.
func (s *State) PartitionCount() (n int) {
	for _, t := range s.Topics {
		n += len(t.Partitions)
	}
	return n
}

// DurableVersion is the cluster version that brings the durable commit rule, syncs on request, witnesses and
// deferred replicas.
const DurableVersion = 3

// Needs refuses a feature until every node runs a release that has it.
func (s *State) Needs(version int, feature string) error {
	if s.Version < version {
		return protocol.Errorf(kerr.UnsupportedVersion, "%s need cluster version %d, and this cluster is at %d; upgrade every node first",
			feature, version, s.Version)
	}
	return nil
}
