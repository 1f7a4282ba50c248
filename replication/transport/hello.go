package transport

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"millrace/internal/vfs"
	"millrace/replication/membership"
)

// Origin is the cluster to which a node belongs.
type Origin struct {
	Cluster      string   `json:"cluster"`            // empty until the node has created or joined one
	InitialNodes []Member `json:"founders,omitempty"` // the nodes that created it; known only to themselves
	// Alone is set if one empty node created the cluster. It may have been a member of another, and lost its disk.
	Alone bool `json:"alone,omitempty"`
}

// Lane is one of the connections between two nodes.
type Lane int

// The lanes. Their numbers are on the wire.
const (
	announcements Lane = iota // the long poll; a node dials it first
	Live                      // appends of recent batches
	Bulk                      // appends for followers that are far behind
	stream                    // one snapshot, and no requests
	greeting                  // only the hellos
	liveness                  // heartbeats, which must wait behind nothing
	Control                   // votes and administration
	laneCount
)

// Hello opens every connection, in both directions.
type Hello struct {
	Origin
	Versions membership.Versions `json:"versions"`
	Member   Member              `json:"member"`
	Process  string              `json:"process"` // tells a restart from a second node with the same id
	Address  string              `json:"address"`
	Expects  []NodeID            `json:"expects,omitempty"` // the nodes with which it would create a cluster
	Seeds    []string            `json:"seeds,omitempty"`   // the same, if it knows only their addresses
	Lane     Lane                `json:"lane"`
	To       NodeID              `json:"to"`
	Listed   string              `json:"listed,omitempty"` // the address that node To has registered in the sender's cluster
	Refusal  *Refusal            `json:"refusal,omitempty"`
	Modes    Modes               `json:"modes,omitzero"`
	// Positions are the last positions that the sender has heard from the other node, by data directory.
	Positions map[string]RunPosition `json:"recalls,omitempty"`
}

// Reason is a kind of refusal.
type Reason string

// The reasons.
const (
	Incompatible    Reason = "incompatible"
	OtherCluster    Reason = "stranger"
	Duplicate       Reason = "duplicate"
	Misdirected     Reason = "misdirected"
	NoCluster       Reason = "unfounded"
	Unauthenticated Reason = "unauthenticated"
)

// Refusal is why a node turned a connection down.
type Refusal struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

func (r *Refusal) Error() string { return r.Message }

func refuse(reason Reason, format string, args ...any) *Refusal {
	return &Refusal{reason, fmt.Sprintf(format, args...)}
}

const (
	maxHelloBytes = 64 << 10
	// helloTimeout covers a name lookup too.
	helloTimeout = 5 * time.Second
)

var errNotPeer = errors.New("the other end does not speak Millrace's peer protocol")

func (m *Mesh) hello(lane Lane, to NodeID) Hello {
	h := Hello{
		Origin: m.Origin(), Versions: m.versions(), Member: m.options.Self, Process: m.process,
		Address: m.options.Address, Lane: lane, To: to, Listed: m.registeredAddress(to), Modes: m.options.Security.Modes,
	}
	if m.wouldCreate.Load() {
		h.Expects, h.Seeds = m.expects, m.options.Seeds
	}
	if m.options.History != nil {
		h.Positions = m.options.History.PeerPositions(to)
	}
	return h
}

func (l *link) sendHello(h Hello) error {
	data, err := json.Marshal(h)
	if err != nil {
		return err
	}
	if l.sendKey != nil {
		data = append(data, sign(l.sendKey, data)...)
	}
	return l.send(0, kindHello, data, vfs.Range{})
}

func (l *link) receiveHello() (h Hello, err error) {
	f, err := l.receive(maxHelloBytes)
	if err != nil {
		return h, err
	}
	defer f.buf.Release()
	if l.receiveKey != nil {
		end := max(0, len(f.head)-sha256.Size)
		if !hmac.Equal(f.head[end:], sign(l.receiveKey, f.head[:end])) {
			return h, errAltered
		}
		f.head = f.head[:end]
	}
	return decodeHello(f)
}

var errAltered = errors.New("the hello is not from the node that proved the secret; something between the nodes has changed it")

func decodeHello(f frame) (h Hello, _ error) {
	if f.kind != kindHello || json.Unmarshal(f.head, &h) != nil {
		return h, errNotPeer
	}
	return h, nil
}

// dial opens a connection and exchanges hellos. After a Refusal the Hello still says who answered.
func (m *Mesh) dial(ctx context.Context, address string, lane Lane, to NodeID) (l *link, remote Hello, err error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, remote, err
	}
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	l, err = m.options.Security.call(ctx, socket, address, to, m.peersBind())
	if err == nil {
		err = l.sendHello(m.hello(lane, to))
	}
	if err == nil {
		remote, err = l.receiveHello()
	}
	switch {
	case !keep():
		err = fmt.Errorf("%s does not answer", address)
	case err != nil:
		err = fmt.Errorf("%s: %w", address, explainDistrust(err))
	case remote.Refusal != nil:
		err = remote.Refusal
	default:
		if err = m.checkNotStale(remote); err == nil {
			return l, remote, nil
		}
	}
	_ = socket.Close()
	return nil, remote, err
}

// Greet asks who listens at an address. Pass NoNode if any node will do.
func (m *Mesh) Greet(ctx context.Context, address string, to NodeID) (Hello, error) {
	l, remote, err := m.dial(ctx, address, greeting, to)
	if err == nil {
		_ = l.socket.Close()
	}
	return remote, err
}

// IsSelf reports whether a hello, even one that came with a Refusal, is this node's own.
func (m *Mesh) IsSelf(h Hello) bool { return h.Process == m.process }

// callsMember reports whether a caller's cluster has this node as a member, by both id and address.
// A call that comes through a mistyped or reused address does not.
func (m *Mesh) callsMember(caller Hello) bool {
	return caller.Cluster != "" && caller.Lane == announcements && caller.To == m.options.Self.Node && caller.Listed == m.options.Address
}

// checkCaller returns why a caller is refused, or nil. The message is for the caller's operator.
func (m *Mesh) checkCaller(caller Hello) *Refusal {
	own, cluster, other := m.options, m.Origin().Cluster, m.Peer(caller.Member.Node)
	own.Versions = m.versions()
	switch {
	case caller.Versions.Oldest > own.Versions.Newest || caller.Versions.Newest < own.Versions.Oldest:
		return refuse(Incompatible, "node %d speaks cluster versions %d to %d, and node %d speaks %d to %d; upgrade the older one",
			own.Self.Node, own.Versions.Oldest, own.Versions.Newest, caller.Member.Node, caller.Versions.Oldest, caller.Versions.Newest)
	case caller.Process == m.process:
		return refuse(Misdirected, "%s is this node's own address", own.Address)
	case caller.Cluster != cluster && caller.Cluster != "" && cluster != "":
		return refuse(OtherCluster, "the data directory of node %d belongs to cluster %s, but node %d at %s belongs to cluster %s; "+
			"correct --data-dir, --peers or --join", caller.Member.Node, caller.Cluster, own.Self.Node, own.Address, cluster)
	case caller.To != NoNode && caller.To != own.Self.Node:
		return refuse(Misdirected, "%s is node %d, not node %d; correct --peers or --node-id", own.Address, own.Self.Node, caller.To)
	case caller.Member.Node == own.Self.Node:
		return duplicate(own.Self.Node, own.Address)
	case other.Up && other.process != caller.Process:
		return duplicate(caller.Member.Node, other.Address)
	case caller.Lane != greeting && (cluster == "" || caller.Cluster == ""):
		return refuse(NoCluster, "node %d has not joined the cluster yet", own.Self.Node)
	}
	return nil
}

func duplicate(node NodeID, address string) *Refusal {
	return refuse(Duplicate, "node id %d is in use by the running node at %s; choose another with --node-id", node, address)
}
