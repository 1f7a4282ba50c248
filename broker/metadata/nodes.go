package metadata

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"millrace/replication/membership"
)

// Node is a member of the cluster, live or not.
type Node struct {
	Member   Member              `json:"member"`
	Peer     string              `json:"peer,omitempty"`   // where other nodes reach it
	Client   string              `json:"client,omitempty"` // where clients do; empty until it has registered
	Rack     string              `json:"rack,omitempty"`
	Versions membership.Versions `json:"versions"`
	Draining bool                `json:"draining,omitempty"` // it is given no new replicas
	// Listeners is NAME://HOST:PORT,... It is empty if Client is the only one, and is DefaultListener.
	Listeners string `json:"listeners,omitempty"`
}

// DefaultListener is the name of a listener that was given none.
const DefaultListener = "PLAINTEXT"

// Address is where the clients of a listener reach the node, or empty if it has none of that name.
func (n Node) Address(listener string) string {
	if n.Listeners == "" && listener == DefaultListener {
		return n.Client
	}
	for entry := range strings.SplitSeq(n.Listeners, ",") {
		if name, address, _ := strings.Cut(entry, "://"); name == listener {
			return address
		}
	}
	return ""
}

// ErrNodeRefused means that a node may not register, and that retrying will not help.
var ErrNodeRefused = errors.New("the cluster refuses this node")

// Has reports whether the node is registered exactly as n describes it.
func (s *State) Has(n Node) bool {
	n.Draining = s.Nodes[n.Member.Node].Draining
	return s.Nodes[n.Member.Node] == n
}

// NodeIDs returns the ids of all nodes, sorted.
func (s *State) NodeIDs() []NodeID { return slices.Sorted(maps.Keys(s.Nodes)) }

func (s *State) knows(m Member) bool { return s.Nodes[m.Node].Member == m }

// knowsAll reports whether every replica is on a current member.
func (s *State) knowsAll(partitions []Partition) bool {
	unknown := func(m Member) bool { return !s.knows(m) }
	return !slices.ContainsFunc(partitions, func(p Partition) bool { return slices.ContainsFunc(p.Replicas, unknown) })
}

// CheckRegistration returns an error if the node may not register.
func (s *State) CheckRegistration(n Node) error {
	switch {
	case slices.Contains(s.Retired, n.Member):
		return fmt.Errorf("%w: node %d has been removed from it; to join again, start with an empty data directory",
			ErrNodeRefused, n.Member.Node)
	case s.Version > 0 && (n.Versions.Newest < s.Version || n.Versions.Oldest > s.Version):
		return fmt.Errorf("%w: it runs at version %d, and this release speaks %d to %d",
			ErrNodeRefused, s.Version, n.Versions.Oldest, n.Versions.Newest)
	}
	return nil
}

// register adds or updates a node. If the node has a new data directory, the new member replaces the old in every
// partition.
func (s *State) register(n Node) error {
	if err := s.CheckRegistration(n); err != nil {
		return err
	}
	old, known := s.Nodes[n.Member.Node]
	n.Draining, s.Nodes = old.Draining, writable(s.Nodes)
	s.Nodes[n.Member.Node] = n
	if known && old.Member != n.Member {
		s.replaceMember(old.Member, n.Member)
	}
	if old.Member != n.Member {
		s.chooseVoters()
	}
	s.raiseVersion()
	return nil
}

// raiseVersion raises the cluster version to the newest that every node supports.
func (s *State) raiseVersion() {
	common := math.MaxInt
	for _, n := range s.Nodes {
		common = min(common, n.Versions.Newest)
	}
	if len(s.Nodes) > 0 {
		s.Version = max(s.Version, common)
	}
}

// chooseVoters keeps the controller's existing voters and adds any that are missing, preferring racks with the fewest.
func (s *State) chooseVoters() {
	s.NodesVersion++
	s.Voters = slices.DeleteFunc(slices.Clone(s.Voters), func(id NodeID) bool { return s.Nodes[id] == Node{} })
	inRack := func(id NodeID) (n int) {
		for _, voter := range s.Voters {
			if s.Nodes[voter].Rack == s.Nodes[id].Rack {
				n++
			}
		}
		return n
	}
	for len(s.Voters) < membership.ControllerVoters(len(s.Nodes)) {
		others := slices.DeleteFunc(s.NodeIDs(), func(id NodeID) bool { return slices.Contains(s.Voters, id) })
		s.Voters = append(s.Voters, slices.MinFunc(others, func(a, b NodeID) int { return inRack(a) - inRack(b) }))
	}
}

// Controllers returns the membership that the controller's Raft group should have.
func (s *State) Controllers() membership.Membership {
	members := membership.Membership{Version: s.NodesVersion}
	for _, id := range s.NodeIDs() {
		if slices.Contains(s.Voters, id) {
			members.Voters = append(members.Voters, s.Nodes[id].Member)
		} else {
			members.Learners = append(members.Learners, s.Nodes[id].Member)
		}
	}
	return members
}

func (s *State) node(id NodeID) (Node, error) {
	n, known := s.Nodes[id]
	if !known {
		return n, fmt.Errorf("the cluster has no node %d; its nodes are %v", id, s.NodeIDs())
	}
	return n, nil
}

// Drain marks a node as draining, so that it gets no new replicas, or clears the mark.
type Drain struct {
	Node     NodeID `json:"node"`
	Draining bool   `json:"draining"`
}

func (c *Drain) apply(s *State) error {
	n, err := s.node(c.Node)
	if err == nil {
		n.Draining, s.Nodes = c.Draining, writable(s.Nodes)
		s.Nodes[c.Node] = n
	}
	return err
}

// RemoveNode takes a node that has no replicas or witnesses out of the cluster, for good.
type RemoveNode struct {
	Node NodeID `json:"node"`
}

func (c *RemoveNode) apply(s *State) error {
	n, err := s.node(c.Node)
	if err != nil {
		return err
	}
	if len(s.Nodes) == 1 {
		return fmt.Errorf("node %d is the cluster's only one", c.Node)
	}
	if count := s.Hosted(n.Member); count > 0 {
		return fmt.Errorf("node %d still has %d replicas; drain it first", c.Node, count)
	}
	if count := s.Witnessed(n.Member); count > 0 {
		return fmt.Errorf("node %d is still the witness of %d partitions; drain it first", c.Node, count)
	}
	s.Nodes = writable(s.Nodes)
	delete(s.Nodes, c.Node)
	s.Retired = append(slices.Clip(s.Retired), n.Member)
	s.forgetRemovals(n.Member)
	s.chooseVoters()
	s.raiseVersion()
	return nil
}

// Hosted counts the partitions that are assigned to a member.
func (s *State) Hosted(m Member) (count int) {
	for _, t := range s.Topics {
		for _, p := range t.Partitions {
			if p.assignedTo(m) {
				count++
			}
		}
	}
	return count
}

func (s *State) forgetRemovals(m Member) {
	groups := slices.Collect(maps.Keys(s.Removals))
	(&Removed{Member: m, Groups: groups}).apply(s)
	(&Removed{Member: m.AsWitness(), Groups: groups}).apply(s)
}

// NodesOf returns the members' node ids, in the same order.
func NodesOf(members []Member) []NodeID {
	nodes := make([]NodeID, len(members))
	for i, m := range members {
		nodes[i] = m.Node
	}
	return nodes
}
