// Package bootstrap finds a node's cluster: it joins one, or creates one together with its peers. The nodes that
// create a cluster are its initial nodes.
package bootstrap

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
	"millrace/replication/membership"
	"millrace/replication/statedb"
	"millrace/replication/transport"
)

const (
	greetInterval = 100 * time.Millisecond
	// callTimeout is how long an empty node that names no peers waits for a cluster that remembers it.
	callTimeout = 1500 * time.Millisecond
)

// Options say whom a node may ask. See replication.Peering for Address, Peers, Join, Seeds and Timeout.
type Options struct {
	Self        membership.Member
	Used        bool // the data directory has been in service
	Listens     bool // the node has a peer port
	Address     string
	Peers       map[membership.NodeID]string
	Join, Seeds []string
	Timeout     time.Duration
}

// Finder finds one node's cluster. Its methods must not run concurrently.
type Finder struct {
	Options
	mesh    *transport.Mesh
	store   *statedb.DB
	refused refusals
}

// NewFinder sends nothing until Discover or Reach.
func NewFinder(options Options, mesh *transport.Mesh, store *statedb.DB) *Finder {
	return &Finder{Options: options, mesh: mesh, store: store, refused: refusals{limit: 2 * options.Timeout}}
}

// NewClusterID gives a random id. Imported metadata needs a new one: with its old id, a surviving node could mix its
// Raft logs with the new ones.
func NewClusterID() string { return clusterID(rand.Text()) }

// Discover finds the node's cluster. An empty node joins one that any of its peers belongs to, and
// creates one only together with all of them. Meanwhile it calls waiting with what is missing. A node that
// names no peers creates a cluster alone, unless signOfOthers says why it must not.
func (f *Finder) Discover(ctx context.Context, signOfOthers string, waiting func(error)) (transport.Origin, error) {
	data, err := f.store.Get(statedb.OriginKey)
	var origin transport.Origin
	if data != nil {
		origin, err = sealed.Decode[transport.Origin](data)
	}
	switch {
	case err != nil:
		return transport.Origin{}, fmt.Errorf("cannot read %s: %w", f.store.Path(), statedb.WithHint(err))
	case data != nil:
		return origin, nil
	case f.Used:
		return transport.Origin{}, nil // its metadata knows
	case len(f.Join) == 0 && len(f.Peers) <= 1:
		return f.createAlone(ctx, signOfOthers, waiting)
	}
	f.mesh.OfferToCreate()
	for {
		greetings := f.greet(ctx)
		if err := f.refused.lasting(greetings, 1); err != nil {
			return transport.Origin{}, err
		}
		origin, err := f.decide(greetings)
		if err == nil {
			return f.preferCaller(origin), nil
		}
		waiting(err)
		select {
		case <-time.After(greetInterval):
		case <-ctx.Done():
			return transport.Origin{}, ctx.Err()
		}
	}
}

func (f *Finder) createAlone(ctx context.Context, signOfOthers string, waiting func(error)) (transport.Origin, error) {
	for f.Listens {
		select {
		case caller := <-f.mesh.Called():
			return transport.Origin{Cluster: caller.Cluster}, nil
		case <-time.After(callTimeout):
		case <-ctx.Done():
			return transport.Origin{}, ctx.Err()
		}
		if signOfOthers == "" {
			break
		}
		waiting(fmt.Errorf("waiting for a cluster to call: %s", signOfOthers))
	}
	if signOfOthers != "" {
		return transport.Origin{}, errors.New(signOfOthers)
	}
	return transport.Origin{Cluster: NewClusterID(), InitialNodes: []membership.Member{f.Self}, Alone: true}, nil
}

// preferCaller keeps initial nodes that have all been emptied from creating a new cluster while a node that joined
// their old one is calling.
func (f *Finder) preferCaller(origin transport.Origin) transport.Origin {
	select {
	case caller := <-f.mesh.Called():
		if len(origin.InitialNodes) > 0 && caller.Cluster != origin.Cluster && caller.Listed == f.Address {
			return transport.Origin{Cluster: caller.Cluster}
		}
	default:
	}
	return origin
}

// clusterID derives an id from a seed. Like Kafka's, it never starts with a dash.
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
func (f *Finder) greet(ctx context.Context) []greeting {
	nodes := map[string]membership.NodeID{}
	for _, address := range f.Join {
		nodes[address] = membership.NoNode
	}
	for node, address := range f.Peers {
		if node != f.Self.Node {
			nodes[address] = node
		}
	}
	greetings := make([]greeting, len(nodes))
	var all sync.WaitGroup
	for i, address := range slices.Sorted(maps.Keys(nodes)) {
		all.Go(func() {
			hello, err := f.mesh.Greet(ctx, address, nodes[address])
			greetings[i] = greeting{hello, address, err}
		})
	}
	all.Wait()
	return greetings
}

// decide returns the cluster to join or create, or else what is missing.
func (f *Finder) decide(greetings []greeting) (transport.Origin, error) {
	expects, seeds := slices.Sorted(maps.Keys(f.Peers)), f.Seeds
	isSeed := len(seeds) > 0 && slices.ContainsFunc(greetings, func(g greeting) bool { return f.mesh.IsSelf(g.Hello) })
	initial, found := []membership.Member{f.Self}, map[string][]transport.Origin{}
	var missing []string
	for _, g := range greetings {
		refusal, _ := errors.AsType[*transport.Refusal](g.err)
		switch {
		case refusal != nil && refusal.Reason == transport.Duplicate:
			return transport.Origin{}, errors.New(refusal.Message)
		case isSeed && f.mesh.IsSelf(g.Hello):
		case g.err != nil:
			missing = append(missing, g.err.Error())
		case g.Cluster != "":
			found[g.Cluster] = append(found[g.Cluster], g.Origin)
		case len(expects) == 0 && !isSeed:
			missing = append(missing, g.address+" belongs to no cluster yet")
		case len(g.Expects) == 0 && len(g.Seeds) == 0:
			missing = append(missing, fmt.Sprintf("node %d is starting, or was given no peers", g.Member.Node))
		case !slices.Equal(g.Seeds, seeds):
			missing = append(missing, fmt.Sprintf("node %d was given the bootstrap servers %v, and this one %v",
				g.Member.Node, g.Seeds, seeds))
		case !slices.Equal(g.Expects, expects):
			missing = append(missing, fmt.Sprintf("node %d was given the peers %v, and this one %v", g.Member.Node, g.Expects, expects))
		default:
			initial = append(initial, g.Member)
		}
	}
	if len(found) > 1 {
		return transport.Origin{}, fmt.Errorf("the peers belong to different clusters: %s",
			strings.Join(slices.Sorted(maps.Keys(found)), " and "))
	}
	for cluster, origins := range found {
		if i := slices.IndexFunc(origins, func(o transport.Origin) bool { return slices.Contains(o.InitialNodes, f.Self) }); i >= 0 {
			return origins[i], nil
		}
		return transport.Origin{Cluster: cluster}, nil
	}
	if len(missing) > 0 {
		return transport.Origin{}, fmt.Errorf("waiting to found or join a cluster: %s", strings.Join(missing, "; "))
	}
	slices.SortFunc(initial, func(a, b membership.Member) int { return cmp.Compare(a.Node, b.Node) })
	initial = slices.CompactFunc(initial, func(a, b membership.Member) bool { return a.Node == b.Node })
	if isSeed && len(initial) != len(seeds) {
		return transport.Origin{}, fmt.Errorf("waiting to found a cluster: two of the bootstrap servers %v are one node, or have one node id",
			seeds)
	}
	return transport.Origin{Cluster: clusterID(fmt.Sprint(initial)), InitialNodes: initial}, nil
}

// refusals tells a lasting refusal from a brief one. A node that restarts before its peers have seen it go is refused
// for a moment as a duplicate.
type refusals struct {
	limit time.Duration
	since time.Time
}

// lasting returns a refusal once at least so many nodes have kept refusing for the limit.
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
// have kept refusing the node, which one node of another cluster cannot bring about. For a node that has
// always been alone, the only peer that it names is enough.
func (f *Finder) Reach(ctx context.Context, alone bool) error {
	if f.mesh.AnyPeer() != membership.NoNode {
		f.refused.since = time.Time{}
		return nil
	}
	greetings := f.greet(ctx)
	needed := (len(f.Peers)+len(f.Join))/2 + 1
	if alone && len(greetings) == 1 {
		needed = 1
	}
	if err := f.refused.lasting(greetings, needed); err != nil {
		return err
	}
	why := "no other node is up"
	for _, g := range greetings {
		if g.err == nil && g.Cluster != "" {
			g.Address = g.address
			f.mesh.Meet(g.Hello)
		} else if g.err != nil && !f.mesh.IsSelf(g.Hello) {
			why = g.err.Error()
		}
	}
	return fmt.Errorf("waiting to reach the cluster: %s", why)
}
