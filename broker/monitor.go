package broker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"millrace/broker/acl"
	"millrace/broker/admin"
	"millrace/broker/audit"
	"millrace/broker/auth"
	"millrace/broker/console"
	"millrace/broker/metadata"
	"millrace/broker/meter"
)

// monitor is what the HTTP side keeps.
type monitor struct {
	requests  *meter.Meter // nil if they are not counted
	elections electionCount
	// visits is held for reading by each request that uses the broker, since closing an HTTP server waits for none.
	visits sync.RWMutex
}

// newHTTPServer must come before the first connection.
func (b *Broker) newHTTPServer() *http.Server {
	if b.config.Monitoring.RequestMetrics {
		b.monitor.requests = meter.New(meterSlots)
	}
	b.workers.Go(func() {
		<-b.ctx.Done()
		b.monitor.visits.Lock() // for good
	})
	return console.NewServer(consoleHost{b}, monitoring(&b.config), b.logger)
}

// consoleHost is the broker as package console sees it.
type consoleHost struct{ *Broker }

func (h consoleHost) Enter() (leave func(), err error) {
	if !h.recovered.Load() {
		return nil, errors.New("this node is starting; /readyz says what it waits for")
	}
	if err := checkACLsEnforced(&h.config.Access, h.controller.State()); err != nil {
		return nil, err
	}
	if h.ctx.Err() != nil || !h.monitor.visits.TryRLock() {
		return nil, errors.New("this node is stopping")
	}
	return h.monitor.visits.RUnlock, nil
}

func (h consoleHost) Self() int32 { return int32(h.self.Node) }

func (h consoleHost) Addresses() []string {
	addresses := []string{h.config.HTTPListen, h.description.Peer}
	for _, d := range h.doors {
		addresses = append(addresses, h.description.Address(d.Name))
	}
	return addresses
}

func (h consoleHost) Allows(ctx context.Context, operation acl.Operation, kind acl.Kind, name string) bool {
	who, _ := auth.From(ctx) // the console gives every request one
	return h.Broker.Allows(who, operation, kind, name)
}

func (h consoleHost) May(ctx context.Context, operation acl.Operation, kind acl.Kind, name string) (bool, error) {
	who, _ := auth.From(ctx) // the console gives every request one
	if !h.authorizer.canJudge(who.Principal) {
		return false, errStaleACLs
	}
	allowed := h.Broker.Allows(who, operation, kind, name)
	if !allowed {
		h.audit.Denied(audit.Denial{Who: who, API: "HTTP", Operation: operation, Kind: kind, Name: name})
	}
	return allowed, nil
}

// Status does not catch up with the controller first, which would cost every open page a synced write.
func (h consoleHost) Status(ctx context.Context) *admin.Status {
	return h.statusAt(ctx, h.controller.State())
}

func (h consoleHost) Survey(ctx context.Context, node int32, survey console.Survey) (console.Findings, error) {
	if node == h.Self() {
		return h.surveyNode(survey), nil
	}
	reply, err := h.askForConsole(ctx, metadata.NodeID(node), peerRequest{Survey: &survey})
	return reply.Findings, err
}

// consoleVersion is the cluster version of the first release whose nodes answer each other's consoles.
const consoleVersion = 2

func (b *Broker) askForConsole(ctx context.Context, node metadata.NodeID, request peerRequest) (peerReply, error) {
	if n, known := b.controller.State().Nodes[node]; known && n.Versions.Newest < consoleVersion {
		return peerReply{}, fmt.Errorf("node %d runs a release without the console, so what it holds is not shown", node)
	}
	reply, err := b.askPeer(ctx, node, request)
	if err != nil {
		return reply, fmt.Errorf("node %d: %w", node, err)
	}
	return reply, nil
}
