package broker

import (
	"cmp"
	"net"
	"os"
	"slices"
	"strconv"

	"millrace/broker/config"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/replication/membership"
)

// endpoint is where clients reach a broker.
type endpoint struct {
	node int32
	host string
	port int32
	rack *string
	up   bool
}

// advertised is the address of a listener as it was asked for, with the port that it got. For one
// that listens on every address, the host is the given one.
func advertised(asked string, bound net.Addr, anyHost func() string) string {
	host, _, _ := net.SplitHostPort(asked) // both are well-formed
	_, port, _ := net.SplitHostPort(bound.String())
	if !config.Reachable(net.JoinHostPort(host, port)) {
		host = anyHost()
	}
	return net.JoinHostPort(host, port)
}

func hostname() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}

// describeSelf needs the listeners and the data directory.
func (b *Broker) describeSelf() metadata.Node {
	client, listeners := b.clientAddresses()
	return metadata.Node{Member: b.self, Peer: b.peerAddress(), Client: client, Listeners: listeners, Rack: b.config.Rack, Versions: membership.Supported}
}

// peerAddress is empty on a node that takes no peers.
func (b *Broker) peerAddress() string {
	if b.peerListener == nil {
		return ""
	}
	return cmp.Or(b.config.PeerAdvertise, b.config.Peers[b.config.NodeID], advertised(b.config.PeerListen, b.peerListener.Addr(), hostname))
}

// address names a node to this client, or is empty if the node lacks the client's listener. A lone
// broker that listens on every address gives the one by which the client reached it.
func (c *conn) address(state *metadata.State, node metadata.NodeID) string {
	switch {
	case node != c.self.Node && c.fromConsole(): // which reaches every node by the peer port
		return state.Nodes[node].Client
	case node != c.self.Node:
		return state.Nodes[node].Address(c.door.Name)
	case len(state.Nodes) <= 1 && c.door.Advertised == "":
		return advertised(c.door.Address, c.door.socket.Addr(), func() string { return c.socket.LocalAddr().(*net.TCPAddr).IP.String() })
	default:
		return c.description.Address(c.door.Name)
	}
}

func (c *conn) endpoint(state *metadata.State, node metadata.NodeID) (e endpoint, known bool) {
	n := state.Nodes[node]
	if node == c.self.Node {
		n.Rack = c.description.Rack
	}
	host, portText, err := net.SplitHostPort(c.address(state, node))
	port, _ := strconv.ParseUint(portText, 10, 16) // a node registers only well-formed addresses
	e = endpoint{node: int32(node), host: host, port: int32(port), up: c.isUp(node)}
	if n.Rack != "" {
		e.rack = &n.Rack
	}
	return e, err == nil
}

// endpoints are those of the nodes that have ever registered, in order.
func (c *conn) endpoints(state *metadata.State) (all []endpoint) {
	for _, node := range state.NodeIDs() {
		if e, known := c.endpoint(state, node); known {
			e.up = e.up && !c.isFenced(node)
			all = append(all, e)
		}
	}
	return all
}

// inMinority reports whether this node may be the one that is cut off. It then names every node to
// clients, which forget those that are left out, and would have nobody else to ask.
func (b *Broker) inMinority(state *metadata.State) bool {
	up := 0
	for node := range state.Nodes {
		if b.isUp(node) {
			up++
		}
	}
	return up <= len(state.Nodes)/2
}

func (c *conn) leaderOf(t *partition.Topic, number int32) (e endpoint, epoch int32, known bool) {
	if t == nil || number < 0 || int(number) >= len(t.Local) {
		return e, 0, false
	}
	leader, claim := c.node.Mesh().Leader(t.Local[number].Group)
	if !claim.Serving {
		return e, 0, false
	}
	e, known = c.endpoint(c.partitions.View().State, leader)
	return e, int32(claim.Term), known
}

// inSync reports whether a live leader counts this node's replica as in sync.
func (b *Broker) inSync(t *partition.Topic, number int32) bool {
	_, claim := b.node.Mesh().Leader(t.Local[number].Group)
	return slices.Contains(claim.InSync, b.self.Node)
}

// inRack is a follower in a rack that is in sync and serves clients, or nil.
func (b *Broker) inRack(t *partition.Topic, number int32, rack string) *int32 {
	_, claim := b.node.Mesh().Leader(t.Local[number].Group)
	nodes := b.partitions.View().State.Nodes
	for _, m := range t.Partitions[number].Replicas {
		if nodes[m.Node].Rack == rack && m != b.self && slices.Contains(claim.InSync, m.Node) && b.isReady(m.Node) {
			return new(int32(m.Node))
		}
	}
	return nil
}
