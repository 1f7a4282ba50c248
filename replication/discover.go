package replication

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"millrace/internal/sealed"
	"millrace/replication/statedb"
	"millrace/replication/transport"
)

// Origin is the cluster to which a node belongs.
type Origin = transport.Origin

const originKey = "origin"

const (
	greetInterval = 100 * time.Millisecond
	// callTimeout is how long an empty node that names no peers waits for a cluster that remembers it.
	callTimeout = 1500 * time.Millisecond
)

// Discover finds the node's cluster. An empty node joins one that any of its peers belongs to, and
// founds one only together with all of them. It tells waiting what is missing meanwhile. One that
// names no peers founds a cluster alone, unless signOfOthers says why it must not.
func (n *Node) Discover(ctx context.Context, signOfOthers string, waiting func(error)) (Origin, error) {
	data, err := n.store.Get(originKey)
	var origin Origin
	if data != nil {
		origin, err = sealed.Decode[Origin](data)
	}
	p := n.options.Peering
	switch {
	case err != nil:
		return Origin{}, fmt.Errorf("cannot read %s: %w; %s", n.store.Path(), err, statedb.Hint(err))
	case data != nil:
		return origin, nil
	case n.options.Used:
		return Origin{}, nil // its metadata knows
	case len(p.Join) == 0 && len(p.Peers) <= 1:
		return n.foundAlone(ctx, signOfOthers, waiting)
	}
	n.mesh.OfferToFound()
	for {
		greetings := n.greet(ctx)
		if err := n.refused.lasting(greetings, 1); err != nil {
			return Origin{}, err
		}
		origin, err := n.decide(greetings)
		if err == nil {
			return n.preferCaller(origin), nil
		}
		waiting(err)
		select {
		case <-time.After(greetInterval):
		case <-ctx.Done():
			return Origin{}, ctx.Err()
		}
	}
}

func (n *Node) foundAlone(ctx context.Context, signOfOthers string, waiting func(error)) (Origin, error) {
	for n.options.Peering.Listener != nil {
		select {
		case caller := <-n.mesh.Called():
			return Origin{Cluster: caller.Cluster}, nil
		case <-time.After(callTimeout):
		case <-ctx.Done():
			return Origin{}, ctx.Err()
		}
		if signOfOthers == "" {
			break
		}
		waiting(fmt.Errorf("waiting for a cluster to call: %s", signOfOthers))
	}
	if signOfOthers != "" {
		return Origin{}, errors.New(signOfOthers)
	}
	return Origin{Cluster: clusterID(rand.Text()), Founders: []Member{n.self}, Alone: true}, nil
}

// preferCaller keeps founders that have all been emptied from founding again while a node that joined
// them later is calling.
func (n *Node) preferCaller(origin Origin) Origin {
	select {
	case caller := <-n.mesh.Called():
		if len(origin.Founders) > 0 && caller.Cluster != origin.Cluster && caller.Listed == n.options.Peering.Address {
			return Origin{Cluster: caller.Cluster}
		}
	default:
	}
	return origin
}

// clusterID never starts with a dash, as Kafka's do not.
func clusterID(seed string) string {
	sum := sha256.Sum256([]byte(seed))
	sum[0] &= 0x7f
	return base64.RawURLEncoding.EncodeToString(sum[:16])
}

type greeting struct {
	transport.Hello
	address string
	err     error
}

// greet asks every address that the node was given.
func (n *Node) greet(ctx context.Context) []greeting {
	p := n.options.Peering
	nodes := map[string]NodeID{}
	for _, address := range p.Join {
		nodes[address] = NoNode
	}
	for node, address := range p.Peers {
		if node != n.self.Node {
			nodes[address] = node
		}
	}
	greetings := make([]greeting, len(nodes))
	var all sync.WaitGroup
	for i, address := range slices.Sorted(maps.Keys(nodes)) {
		all.Go(func() {
			hello, err := n.mesh.Greet(ctx, address, nodes[address])
			greetings[i] = greeting{hello, address, err}
		})
	}
	all.Wait()
	return greetings
}

func (n *Node) decide(greetings []greeting) (Origin, error) {
	expects, seeds := slices.Sorted(maps.Keys(n.options.Peering.Peers)), n.options.Peering.Seeds
	isSeed := len(seeds) > 0 && slices.ContainsFunc(greetings, func(g greeting) bool { return n.mesh.IsSelf(g.Hello) })
	founders, found := []Member{n.self}, map[string][]Origin{}
	var missing []string
	for _, g := range greetings {
		switch refusal, _ := errors.AsType[*transport.Refusal](g.err); {
		case refusal != nil && refusal.Reason == transport.Duplicate:
			return Origin{}, errors.New(refusal.Message)
		case isSeed && n.mesh.IsSelf(g.Hello):
		case g.err != nil:
			missing = append(missing, g.err.Error())
		case g.Cluster != "":
			found[g.Cluster] = append(found[g.Cluster], g.Origin)
		case len(expects) == 0 && !isSeed:
			missing = append(missing, g.address+" belongs to no cluster yet")
		case len(g.Expects) == 0 && len(g.Seeds) == 0:
			missing = append(missing, fmt.Sprintf("node %d is starting, or was given no peers", g.Member.Node))
		case !slices.Equal(g.Seeds, seeds):
			missing = append(missing, fmt.Sprintf("node %d was given the bootstrap servers %v, and this one %v", g.Member.Node, g.Seeds, seeds))
		case !slices.Equal(g.Expects, expects):
			missing = append(missing, fmt.Sprintf("node %d was given the peers %v, and this one %v", g.Member.Node, g.Expects, expects))
		default:
			founders = append(founders, g.Member)
		}
	}
	if len(found) > 1 {
		return Origin{}, fmt.Errorf("the peers belong to different clusters: %s", strings.Join(slices.Sorted(maps.Keys(found)), " and "))
	}
	for cluster, origins := range found {
		if i := slices.IndexFunc(origins, func(o Origin) bool { return slices.Contains(o.Founders, n.self) }); i >= 0 {
			return origins[i], nil
		}
		return Origin{Cluster: cluster}, nil
	}
	if len(missing) > 0 {
		return Origin{}, fmt.Errorf("waiting to found or join a cluster: %s", strings.Join(missing, "; "))
	}
	slices.SortFunc(founders, func(a, b Member) int { return cmp.Compare(a.Node, b.Node) })
	founders = slices.CompactFunc(founders, func(a, b Member) bool { return a.Node == b.Node })
	if isSeed && len(founders) != len(seeds) {
		return Origin{}, fmt.Errorf("waiting to found a cluster: two of the bootstrap servers %v are one node, or have one node id", seeds)
	}
	return Origin{Cluster: clusterID(fmt.Sprint(founders)), Founders: founders}, nil
}

// refusals tells a lasting refusal from the passing one that meets a node which has restarted before
// its peers saw it go.
type refusals struct {
	limit time.Duration
	since time.Time
}

// lasting needs at least so many nodes to refuse.
func (r *refusals) lasting(greetings []greeting, needed int) error {
	var all []error
	for _, g := range greetings {
		refusal, _ := errors.AsType[*transport.Refusal](g.err)
		if refusal != nil && refusal.Reason != transport.Misdirected {
			all = append(all, refusal)
		}
	}
	switch {
	case len(all) < needed:
		r.since = time.Time{}
	case r.since.IsZero():
		r.since = time.Now()
	case time.Since(r.since) > r.limit:
		return all[0]
	}
	return nil
}

// Reach makes one try at connecting to a peer, if none is up. It returns a Refusal once most of them
// have kept refusing the node, which one stranger among them cannot bring about. For a node that has
// always been alone, the only peer that it names is enough. It is for one goroutine.
func (n *Node) Reach(ctx context.Context, alone bool) error {
	if n.AnyPeer() != NoNode {
		n.refused.since = time.Time{}
		return nil
	}
	greetings := n.greet(ctx)
	needed := (len(n.options.Peering.Peers)+len(n.options.Peering.Join))/2 + 1
	if alone && len(greetings) == 1 {
		needed = 1
	}
	if err := n.refused.lasting(greetings, needed); err != nil {
		return err
	}
	why := "no other node is up"
	for _, g := range greetings {
		if g.err == nil && g.Cluster != "" {
			g.Address = g.address
			n.mesh.Meet(g.Hello)
		} else if g.err != nil && !n.mesh.IsSelf(g.Hello) {
			why = g.err.Error()
		}
	}
	return fmt.Errorf("waiting to reach the cluster: %s", why)
}
