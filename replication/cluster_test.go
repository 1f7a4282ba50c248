package replication

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"millrace/replication/transport"
)

// cluster is several nodes in one process, numbered from 1, with a proxy from each to each.
type cluster struct {
	t          *testing.T
	ids        []NodeID
	options    map[NodeID]*NodeOptions
	proxies    map[[2]NodeID]*proxy
	initial    []Member
	groups     []string
	maintained bool // otherwise nothing is synced unless the test or the commit rule asks
	version2   bool // the cluster has yet to reach the version of the durable rule
	firstLeads bool
	opened     func(*Node) // runs at each start
	mu         sync.Mutex
	nodes      map[NodeID]*Node
}

func member(id NodeID) Member { return Member{Node: id, Directory: "a"} }

func members(ids ...NodeID) (all []Member) {
	for _, id := range ids {
		all = append(all, member(id))
	}
	return all
}

// planCluster starts nothing. The first three nodes are the groups' initial voters.
func planCluster(t *testing.T, size NodeID) *cluster {
	t.Parallel()
	c := &cluster{
		t: t, options: map[NodeID]*NodeOptions{}, proxies: map[[2]NodeID]*proxy{}, nodes: map[NodeID]*Node{},
		initial: members(1, 2, 3), groups: []string{testGroup}, opened: func(*Node) {},
	}
	for id := range size {
		c.ids = append(c.ids, id+1)
	}
	for _, id := range c.ids {
		peers := map[NodeID]string{id: "self"}
		for _, to := range c.others(id) {
			c.proxies[[2]NodeID{id, to}] = newProxy(t)
			peers[to] = c.proxy(id, to).listener.Addr().String()
		}
		c.options[id] = &NodeOptions{
			Dir: t.TempDir(), Self: member(id), SyncInterval: 40 * time.Millisecond, RetentionCheckInterval: time.Hour, Logger: zerolog.Nop(),
			Peering: Peering{Peers: peers, Timeout: testTimeout, MaxLag: testTimeout},
		}
	}
	t.Cleanup(func() {
		for _, n := range c.running() {
			if t.Failed() {
				t.Logf("%+v", n.Reports())
			}
		}
		for _, n := range c.running() {
			_ = c.take(n.self.Node).Close() // some tests have broken it
		}
	})
	return c
}

// newCluster returns once node 1 leads and the other initial voters are in sync.
func newCluster(t *testing.T, size NodeID) *cluster { return planCluster(t, size).bootstrap() }

func (c *cluster) bootstrap() *cluster {
	c.t.Helper()
	c.start(c.ids...)
	c.elect(1)
	return c
}

func (c *cluster) others(id NodeID) []NodeID {
	return slices.DeleteFunc(slices.Clone(c.ids), func(other NodeID) bool { return other == id })
}

func (c *cluster) proxy(from, to NodeID) *proxy { return c.proxies[[2]NodeID{from, to}] }

func (c *cluster) node(id NodeID) *Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes[id]
}

func (c *cluster) running() (nodes []*Node) {
	for _, id := range c.ids {
		if n := c.node(id); n != nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (c *cluster) replica(id NodeID) *Replica { return c.node(id).replicas.get(testGroup) }

func (c *cluster) start(ids ...NodeID) {
	c.t.Helper()
	for _, id := range ids {
		options, listener := *c.options[id], listen(c.t)
		options.Peering.Listener, options.Peering.Address = listener, listener.Addr().String()
		n, err := OpenNode(options)
		must(c.t, err)
		if !c.maintained {
			n.stop()
			n.workers.Wait()
		}
		if !c.version2 {
			n.UseDurableRule()
		}
		for _, group := range c.groups {
			replica := testOptions()
			replica.Group = group
			if slices.Contains(c.initial, n.self) {
				replica.InitialMembers.Voters, replica.FirstLeads = c.initial, c.firstLeads
			}
			_, err := n.OpenReplica(replica)
			must(c.t, err)
		}
		c.opened(n)
		for _, from := range c.others(id) {
			c.proxy(from, id).forwardTo(options.Peering.Address)
		}
		c.mu.Lock()
		c.nodes[id] = n
		c.mu.Unlock()
		n.mesh.Enter(Origin{Cluster: "test"})
	}
}

// take leaves it to the caller to stop the node.
func (c *cluster) take(id NodeID) *Node {
	for _, from := range c.others(id) {
		c.proxy(from, id).forwardTo("")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[id]
	delete(c.nodes, id)
	return n
}

func (c *cluster) crash(ids ...NodeID) {
	c.t.Helper()
	for _, n := range c.unplug(ids) {
		crash(c.t, n)
	}
}

func (c *cluster) cutPower(ids ...NodeID) {
	c.t.Helper()
	for _, n := range c.unplug(ids) {
		cutPower(c.t, n)
		c.options[n.self.Node].CacheEpoch += "+"
	}
}

// unplug keeps nodes that stop together from electing each other meanwhile.
func (c *cluster) unplug(ids []NodeID) (nodes []*Node) {
	for _, id := range ids {
		n := c.take(id)
		n.mesh.SetFlag(transport.Stopping, true)
		nodes = append(nodes, n)
	}
	return nodes
}

// cut ends the given lanes, or all, between two nodes.
func (c *cluster) cut(a, b NodeID, lanes ...transport.Lane) {
	if lanes == nil {
		lanes = allLanes
	}
	c.proxy(a, b).block(true, lanes...)
	c.proxy(b, a).block(true, lanes...)
}

func (c *cluster) isolate(id NodeID) {
	for _, other := range c.others(id) {
		c.cut(id, other)
	}
}

func (c *cluster) heal() {
	for _, p := range c.proxies {
		p.block(false, allLanes...)
	}
	for _, n := range c.running() {
		for _, other := range c.others(n.self.Node) {
			n.mesh.Meet(transport.Hello{Member: member(other)}) // which ends its pause between dials
		}
	}
}

func (c *cluster) leaderOf(group string, among ...NodeID) (leader *Replica) {
	var latest int32
	for _, n := range c.running() {
		if r := n.replicas.get(group); r != nil && (among == nil || slices.Contains(among, n.self.Node)) {
			if status := r.Status(); status.Err == nil && status.Epoch > latest {
				leader, latest = r, status.Epoch
			}
		}
	}
	return leader
}

func (c *cluster) leader(among ...NodeID) (r *Replica) {
	c.t.Helper()
	eventually(c.t, "there is a leader", func() bool {
		r = c.leaderOf(testGroup, among...)
		return r != nil
	})
	return r
}

// elect returns once a node leads, with all members that run in sync.
func (c *cluster) elect(id NodeID) *Replica {
	c.t.Helper()
	eventually(c.t, fmt.Sprint("node ", id, " leads"), func() bool {
		r := c.leader()
		report := r.Report()
		if slices.ContainsFunc(report.Followers, func(f FollowerReport) bool { return !f.InSync && c.node(f.Member.Node) != nil }) {
			return false
		}
		if r.node.self.Node != id {
			_ = r.TransferLeadership(bounded(c.t), member(id))
			return false
		}
		return report.Leads && !slices.ContainsFunc(report.Followers, func(f FollowerReport) bool {
			n := c.node(f.Member.Node)
			return n != nil && !n.replicas.get(testGroup).CaughtUp()
		})
	})
	return c.replica(id)
}

// converge waits until the given nodes, or all that run, have committed exactly these values.
func (c *cluster) converge(want []string, ids ...NodeID) {
	c.t.Helper()
	for _, n := range c.running() {
		if r := n.replicas.get(testGroup); ids == nil || slices.Contains(ids, n.self.Node) {
			eventually(c.t, fmt.Sprint("node ", n.self.Node, " has caught up"), func() bool {
				status := r.Status()
				return (status.Err == nil || status.Following) && status.HighWatermark == status.End && int(status.End) == len(want)
			})
			wantValues(c.t, r, want[r.Status().Start:]...)
			checkInvariants(c.t, r)
			if counted(r) != len(want) {
				c.t.Fatalf("node %d has applied %d batches, of %d", n.self.Node, counted(r), len(want))
			}
		}
	}
}

// awaits waits until a node has tried to be elected, and failed for want of another.
func (c *cluster) awaits(id, absent NodeID) {
	c.t.Helper()
	eventually(c.t, "the group says for whom it waits", func() bool {
		return slices.Equal(c.replica(id).Report().Awaited, []NodeID{absent})
	})
}

// moveToVoters gives every running node a target, and waits until it is reached.
func (c *cluster) moveToVoters(version uint64, voters ...NodeID) {
	c.t.Helper()
	for _, n := range c.running() {
		n.replicas.get(testGroup).SetTarget(Membership{Voters: members(voters...), Version: version})
	}
	eventually(c.t, "the target is reached", func() bool { return c.leader().Reached(version) })
}

func trim(t *testing.T, r *Replica) {
	t.Helper()
	receipt, err := r.Trim(-1)
	must(t, err)
	must(t, receipt.Wait(bounded(t)))
	syncAll(r.node)
}

func locked[T any](r *Replica, read func() T) T {
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	return read()
}

// flip inverts the lowest bit of a byte, which a second call undoes.
func flip(t *testing.T, path string, position int) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer f.Close()
	b := make([]byte, 1)
	_, err = f.ReadAt(b, int64(position))
	must(t, err)
	_, err = f.WriteAt([]byte{b[0] ^ 1}, int64(position))
	must(t, err)
}
