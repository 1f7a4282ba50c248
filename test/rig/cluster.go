package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// ClusterOptions describes a cluster to run. Node ids count from 1.
type ClusterOptions struct {
	Options // for every node; each gets a directory of its own below Dir, and DataDir is ignored

	Nodes    int            // the initial voters; one makes a single node that others may join
	Racks    map[int]string // by node id, joiners included
	DataDirs map[int]string // likewise; a node without one keeps its data below Dir

	// Route, if set, gives the address that node from is told for node to, which listens on addr.
	// It is how a test puts proxies between Millrace nodes. An initial voter's own entry is asked for too.
	Route func(from, to int, addr string) string
}

// Cluster is a set of nodes. Kafka's initial voters are brokers and controllers at once. It is not safe
// for concurrent use.
type Cluster struct {
	Nodes []*Broker // in order of id, running or not

	options ClusterOptions
}

// membership is what a node is told about its cluster. A broker outside one has the zero value.
type membership struct {
	voters   []string // as ID@HOST:PORT
	contacts []string // the peer addresses that a joiner asks
	rack     string
}

func (m membership) clustered() bool { return len(m.voters) > 0 }

func (m membership) joins() bool { return len(m.contacts) > 0 }

func peerEntry(id int, addr string) string { return fmt.Sprintf("%d@%s", id, addr) }

// PrepareCluster picks ports and does whatever must precede a first start. It runs no node.
func PrepareCluster(options ClusterOptions) (*Cluster, error) {
	if options.Nodes < 1 {
		return nil, errors.New("a cluster needs a node")
	}
	if options.Route != nil && options.Kind == Kafka {
		return nil, errors.New("only Millrace's peer traffic can be routed")
	}
	c := &Cluster{options: options}
	for range options.Nodes {
		if _, err := c.addNode(); err != nil {
			return nil, err
		}
	}
	var group errgroup.Group // Kafka's format step takes seconds
	for _, b := range c.Nodes {
		m := c.membershipOf(b)
		group.Go(func() error { return b.prepare(m) })
	}
	return c, group.Wait()
}

// StartCluster prepares a cluster, runs it and waits until every node is ready.
func StartCluster(options ClusterOptions) (*Cluster, error) {
	c, err := PrepareCluster(options)
	if err != nil {
		return nil, err
	}
	return c, c.Run()
}

// ClusterOf wraps a broker that was prepared alone.
func ClusterOf(b *Broker) *Cluster { return &Cluster{Nodes: []*Broker{b}} }

func (c *Cluster) addNode() (*Broker, error) {
	id, options := len(c.Nodes)+1, c.options.Options
	options.Dir, options.DataDir = filepath.Join(options.Dir, fmt.Sprintf("node-%d", id)), c.options.DataDirs[id]
	if err := os.MkdirAll(options.Dir, 0o700); err != nil {
		return nil, err
	}
	b, err := newBroker(options, id)
	if err == nil {
		c.Nodes = append(c.Nodes, b)
	}
	return b, err
}

func (c *Cluster) membershipOf(b *Broker) membership {
	m := membership{rack: c.options.Racks[b.ID]}
	for _, other := range c.Nodes {
		addr := other.PeerAddr
		if c.options.Route != nil {
			addr = c.options.Route(b.ID, other.ID, addr)
		}
		if other.ID <= c.options.Nodes {
			m.voters = append(m.voters, peerEntry(other.ID, addr))
		}
		if b.ID > c.options.Nodes && other != b {
			m.contacts = append(m.contacts, addr)
		}
	}
	return m
}

// PrepareJoiner adds a node with the next id, which joins through the earlier ones when it is run.
func (c *Cluster) PrepareJoiner() (*Broker, error) {
	b, err := c.addNode()
	if err != nil {
		return nil, err
	}
	return b, b.prepare(c.membershipOf(b))
}

// Join adds a node, runs it and waits until it is ready.
func (c *Cluster) Join() (*Broker, error) {
	b, err := c.PrepareJoiner()
	if err != nil {
		return nil, err
	}
	return b, b.Run()
}

// Run launches every node that is not running, and waits until all are ready. If that fails, it
// kills them all.
func (c *Cluster) Run() error {
	err := c.Launch()
	if err == nil {
		err = c.AwaitReady()
	}
	if err != nil {
		c.Close()
	}
	return err
}

// Launch executes every node that is not running, and returns at once.
func (c *Cluster) Launch() error {
	for _, b := range c.Nodes {
		if b.Running() {
			continue
		}
		if err := b.Launch(); err != nil {
			return err
		}
	}
	return nil
}

// AwaitReady waits for the given nodes, or else for all. A Millrace node is ready when /readyz says
// so, and a Kafka node when its Metadata lists every node waited for.
func (c *Cluster) AwaitReady(nodes ...*Broker) error {
	if len(nodes) == 0 {
		nodes = c.Nodes
	}
	for _, b := range nodes {
		if err := b.awaitReady(nodes); err != nil {
			return err
		}
	}
	return nil
}

// Node returns the node with the given id.
func (c *Cluster) Node(id int) *Broker { return c.Nodes[id-1] }

// Seeds lists the Kafka listener of every node, running or not.
func (c *Cluster) Seeds() []string {
	var seeds []string
	for _, b := range c.Nodes {
		seeds = append(seeds, b.Addr)
	}
	return seeds
}

// Pause freezes the given nodes at the same moment, so that none has time to react to another's silence.
func (c *Cluster) Pause(ids ...int) {
	for _, id := range ids {
		c.Node(id).signal(syscall.SIGSTOP)
	}
	for _, id := range ids {
		c.Node(id).Pause()
	}
}

// Close kills every node. The data stays, and Run starts them again.
func (c *Cluster) Close() {
	for _, b := range c.Nodes {
		b.Kill()
	}
}
