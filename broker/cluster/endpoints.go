package cluster

import (
	"cmp"
	"net"
	"strconv"

	"millrace/broker/metadata"
	"millrace/broker/partition"
)

// Endpoint is where a client reaches a broker.
type Endpoint struct {
	Node int32
	Host string
	Port int32
	Rack *string
	Up   bool
}

// Client is a connection, as far as it decides which addresses the client is given.
type Client interface {
	ListenerName() string
	ReachedAt() string // empty if the listener has an advertised address
	FromConsole() bool
}

// Address names a node to a client, or is empty if the node lacks the client's listener. A single
// broker that listens on every address gives the one by which the client reached it.
func (c *Cluster) Address(client Client, state *metadata.State, node metadata.NodeID) string {
	switch {
	case node != c.ID() && client.FromConsole(): // which reaches every node by the peer port
		return state.Nodes[node].Client
	case node != c.ID():
		return state.Nodes[node].Address(client.ListenerName())
	case len(state.Nodes) <= 1:
		return cmp.Or(client.ReachedAt(), c.Self.Address(client.ListenerName()))
	default:
		return c.Self.Address(client.ListenerName())
	}
}

func (c *Cluster) endpoint(client Client, state *metadata.State, node metadata.NodeID) (e Endpoint, known bool) {
	rack := state.Nodes[node].Rack
	if node == c.ID() {
		rack = c.Self.Rack
	}
	host, portText, err := net.SplitHostPort(c.Address(client, state, node))
	port, _ := strconv.ParseUint(portText, 10, 16) // a node registers only well-formed addresses
	e = Endpoint{Node: int32(node), Host: host, Port: int32(port), Up: c.IsUp(node)}
	if rack != "" {
		e.Rack = &rack
	}
	return e, err == nil
}

// Endpoints are those of the nodes that have ever registered, in order. A fenced node counts as down.
func (c *Cluster) Endpoints(client Client, state *metadata.State) (all []Endpoint) {
	for _, node := range state.NodeIDs() {
		if e, known := c.endpoint(client, state, node); known {
			e.Up = e.Up && !c.isFenced(node)
			all = append(all, e)
		}
	}
	return all
}

// LeaderEndpoint is that of a partition's leader, with its leader epoch. The topic may be nil.
func (c *Cluster) LeaderEndpoint(client Client, t *partition.Topic, number int32) (e Endpoint, epoch int32, known bool) {
	if t == nil || number < 0 || int(number) >= len(t.Local) {
		return e, 0, false
	}
	leader, announced := c.Node.Mesh().Leader(t.Local[number].Group)
	if !announced.Serving {
		return e, 0, false
	}
	e, known = c.endpoint(client, c.View().State, leader)
	return e, int32(announced.Term), known
}
