package metadata

import (
	"slices"

	"millrace/replication/membership"
)

// producerIDGap keeps new producers clear of the ids that were given out after a copy was taken.
const producerIDGap = 1 << 32

// AsNewCluster returns the state of a new cluster whose only member, self, holds every partition. Topics, settings,
// users, ACLs and quotas are kept.
func (s *State) AsNewCluster(cluster string, self Member) (*State, error) {
	next := *s
	next.ClusterID, next.Nodes, next.Voters, next.NodesVersion, next.Retired, next.Removals = "", nil, nil, 0, nil, nil
	// These are the old cluster's, which may still run.
	next.RemoteRoot, next.RemoteRemovals, next.RemoteClaims, next.RemoteInherited = "", nil, nil, nil
	next.NextProducerID += producerIDGap
	next.Topics = make(map[string]*Topic, len(s.Topics))
	for name, t := range s.Topics {
		moved := *t
		moved.Tiered = t.WantsTiering()
		moved.Partitions = slices.Repeat([]Partition{{Replicas: []Member{self}}}, len(t.Partitions))
		next.Topics[name] = &moved
	}
	node := Node{Member: self, Versions: membership.Supported}
	if err := next.CheckRegistration(node); err != nil {
		return nil, err
	}
	return next.Apply(Command{Bootstrap: &Bootstrap{ClusterID: cluster, Nodes: []Node{node}}})
}
