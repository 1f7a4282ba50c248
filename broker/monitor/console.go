package monitor

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/access"
	"millrace/broker/acl"
	"millrace/broker/admin"
	"millrace/broker/auth"
	"millrace/broker/authz"
	"millrace/broker/console"
	"millrace/broker/console/client"
	"millrace/broker/console/stats"
	"millrace/broker/metadata"
	"millrace/broker/peer"
)

// relayed is a Kafka request that a console makes for its user. The node that serves it applies the ACLs.
type relayed struct {
	Who   auth.Identity `json:"who"`
	Frame []byte        `json:"frame"`
}

type relayRequest struct {
	Relay relayed `json:"relay"`
}

type relayReply struct {
	Frame []byte `json:"frame"`
}

type statsRequest struct {
	Query stats.Query `json:"survey"`
}

type statsReply struct {
	Stats stats.Node `json:"findings,omitzero"`
}

const (
	relayMethod peer.Method[relayRequest, relayReply] = "relay"
	statsMethod peer.Method[statsRequest, statsReply] = "survey"
)

// Console is the broker as package console sees it.
func (m *Monitor) Console() console.Broker { return consoleHost{m} }

type consoleHost struct{ *Monitor }

func (h consoleHost) Ready() error { return h.Options.Ready() }

func (h consoleHost) Enter() (leave func(), err error) {
	if !h.Recovered() {
		return nil, errors.New("this node is starting; /readyz says what it waits for")
	}
	if err := access.CheckACLsEnforced(&h.Config.Access, h.cluster.State()); err != nil {
		return nil, err
	}
	if h.Context.Err() != nil || !h.requests.TryRLock() {
		return nil, errors.New("this node is stopping")
	}
	return h.requests.RUnlock, nil
}

func (h consoleHost) Self() int32 { return h.Config.NodeID }

func (h consoleHost) Addresses() []string {
	addresses := []string{h.Config.HTTPListen, h.cluster.Self.Peer}
	for _, l := range h.Server.Listeners {
		addresses = append(addresses, h.cluster.Self.Address(l.Name))
	}
	return addresses
}

func (h consoleHost) caller(ctx context.Context) *authz.Caller {
	who, _ := auth.From(ctx) // the console gives every request one
	return &authz.Caller{Authorizer: h.Access.Authorizer, Who: who, API: "HTTP"}
}

func (h consoleHost) Allows(ctx context.Context, operation acl.Operation, kind acl.Kind, name string) bool {
	return h.caller(ctx).Has(authz.Action{Operation: operation, Kind: kind}, name)
}

func (h consoleHost) May(ctx context.Context, operation acl.Operation, kind acl.Kind, name string) (bool, error) {
	caller := h.caller(ctx)
	if !caller.Authorizer.CanDecide(caller.Who.Principal) {
		return false, authz.ErrStaleACLs
	}
	return caller.Authorize(authz.Action{Operation: operation, Kind: kind}, name), nil
}

func (h consoleHost) WouldAllow(ctx context.Context, set *acl.Set) acl.Operations {
	return h.Access.Authorizer.WouldAllow(set, h.caller(ctx).Who)
}

func (h consoleHost) AuditChange(ctx context.Context, kind acl.Kind, name, detail string, err error) {
	h.caller(ctx).AuditChange(kind, name, detail, err)
}

// Status does not catch up with the controller first, which would cost every open page a synced write.
func (h consoleHost) Status(ctx context.Context) *admin.Status {
	return h.inspector.Status(ctx, h.cluster.State())
}

func (h consoleHost) ShareCounts(ctx context.Context, partitions []admin.SharePartition) []admin.ShareCounts {
	return h.inspector.Shares.Counts(ctx, partitions)
}

func (h consoleHost) Schedule(ctx context.Context, topic string) (*admin.Schedule, error) {
	return h.Scheduler.Describe(ctx, topic)
}

func (h consoleHost) NodeStats(ctx context.Context, node int32, query stats.Query) (stats.Node, error) {
	if node == h.Self() {
		return h.nodeStats(query), nil
	}
	reply, err := statsMethod.Call(ctx, h.cluster.Node, metadata.NodeID(node), statsRequest{query})
	if err != nil {
		err = fmt.Errorf("node %d: %w", node, err)
	}
	return reply.Stats, err
}

func (h consoleHost) Request(ctx context.Context, node int32, request kmsg.Request) (kmsg.Response, error) {
	encoded := kmsg.NewRequestFormatter(kmsg.FormatterClientID("millrace-console")).AppendRequest(nil, request, 0)
	reply, err := h.relay(ctx, node, relayRequest{relayed{h.caller(ctx).Who, encoded}})
	if err != nil {
		return nil, err
	}
	response, frame := request.ResponseKind(), kbin.Reader{Src: reply.Frame}
	frame.Span(8) // the length and the correlation id
	if response.IsFlexible() {
		kmsg.SkipTags(&frame)
	}
	if err := response.ReadFrom(frame.Src); err != nil {
		return nil, fmt.Errorf("node %d's reply to %s: %w", node, kmsg.NameForKey(request.Key()), err)
	}
	return response, nil
}

func (h consoleHost) OffsetsTopic() (name string, partitions int) {
	if t := h.cluster.State().Topics[metadata.OffsetsTopic]; t != nil {
		partitions = len(t.Partitions)
	}
	return metadata.OffsetsTopic, partitions
}

func (h consoleHost) HasKeyIndex(topic string) bool {
	t := h.cluster.View().Topic(topic)
	return t != nil && t.Config.KeyIndex
}

func (h consoleHost) Find(ctx context.Context, node int32, request admin.Find) (admin.Reply, error) {
	frame, err := admin.Frame(admin.Request{Find: &request})
	if err != nil {
		return admin.Reply{}, err
	}
	reply, err := h.relay(ctx, node, relayRequest{relayed{h.caller(ctx).Who, frame}})
	if err != nil {
		return admin.Reply{}, err
	}
	return admin.ReadReply(bytes.NewReader(reply.Frame))
}

func (h consoleHost) relay(ctx context.Context, node int32, request relayRequest) (relayReply, error) {
	if node == h.Self() {
		return h.answerRelay(ctx, request)
	}
	reply, err := relayMethod.Call(ctx, h.cluster.Node, metadata.NodeID(node), request)
	if err != nil {
		err = fmt.Errorf("node %d: %w", node, err)
	}
	return reply, err
}

// answerRelay serves only the APIs that the console uses.
func (m *Monitor) answerRelay(_ context.Context, request relayRequest) (relayReply, error) {
	r := request.Relay
	head := kbin.Reader{Src: r.Frame}
	head.Int32() // the length
	key := kmsg.Key(head.Int16())
	if _, used := client.Versions[key]; !head.Ok() || !used && key != admin.Key || r.Who.Principal == "" {
		return relayReply{}, peer.ErrUnknown
	}
	if !m.Recovered() {
		return relayReply{}, errors.New("it is starting")
	}
	if !m.Access.Authorizer.CanDecide(r.Who.Principal) {
		return relayReply{}, authz.ErrStaleACLs
	}
	frame := m.Server.ServeRelayed(r.Who, r.Frame)
	if len(frame) == 0 {
		return relayReply{}, fmt.Errorf("the %s request went unanswered: it is too large, or the node is stopping", key.Name())
	}
	return relayReply{frame}, nil
}
