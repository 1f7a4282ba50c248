// Package local runs all the nodes of a cluster in one process, on loopback. It is what `millrace dev`
// and package embedded share. Other programs should use embedded, whose API does not change.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker"
	"millrace/broker/config"
	"millrace/broker/storage"
	"millrace/internal/localpath"
)

const (
	// MaxNodes is the size of the largest cluster.
	MaxNodes = 9

	nodePrefix = "node-"
	remoteDir  = "remote"
	readyPoll  = time.Millisecond
)

// Options configure Start.
type Options struct {
	Nodes int // from 1 to MaxNodes
	// Port and PeerPort each begin a run of ports, one for each node. Zero picks free ones.
	Port, PeerPort int
	// Dir gets a directory for each node. Empty makes a temporary one, which Close removes.
	Dir string
	// Config is for every node. Its id, addresses and directories are replaced.
	Config config.Broker
	Logger zerolog.Logger
}

// SizeError refuses a directory that would never get ready, since a cluster's first voters are fixed.
type SizeError struct {
	Dir   string
	Nodes int
}

func (e *SizeError) Error() string {
	if e.Nodes == 1 {
		return e.Dir + " holds a cluster of 1 node"
	}
	return fmt.Sprintf("%s holds a cluster of %d nodes", e.Dir, e.Nodes)
}

// Cluster is a running cluster. Its methods may be called concurrently.
type Cluster struct {
	dir       string
	temporary bool
	brokers   []*broker.Broker

	failed   chan error
	failure  atomic.Pointer[error] // the first, for Close
	closing  chan struct{}
	watchers sync.WaitGroup
	close    func() error
}

// Start returns once every node is ready and knows the others. The context bounds only that wait.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	if err := localpath.Check(options.Dir); err != nil {
		return nil, fmt.Errorf("cannot use the data directory: %w", err)
	}
	var held ports
	defer held.release()
	nodes, err := configure(options, &held)
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: options.Dir, temporary: options.Dir == "", failed: make(chan error, 1), closing: make(chan struct{})}
	c.close = sync.OnceValue(c.shutDown)
	if c.temporary {
		c.dir, err = os.MkdirTemp("", "millrace-")
	} else {
		err = checkDir(c.dir, len(nodes))
	}
	if err != nil {
		return nil, err
	}
	held.allowListening()
	if err = c.startNodes(nodes, options.Logger); err == nil {
		err = c.await(ctx)
	}
	if err != nil {
		_ = c.Close() // the first error is the one to act on
		return nil, err
	}
	return c, nil
}

func configure(options Options, held *ports) ([]config.Broker, error) {
	shared := options.Config
	shared.Advertise, shared.HTTPListen, shared.PeerListen, shared.PeerAdvertise = "", "", "", ""
	shared.Join, shared.Peers, shared.MoreDirs = nil, nil, nil
	addresses, err := held.take(options.Port, options.Nodes)
	if err != nil {
		return nil, err
	}
	if options.Nodes > 1 {
		peers, err := held.take(options.PeerPort, options.Nodes)
		if err != nil {
			return nil, err
		}
		shared.Peers = map[int32]string{}
		for i, address := range peers {
			shared.Peers[int32(i+1)] = address
		}
	}
	nodes := slices.Repeat([]config.Broker{shared}, options.Nodes)
	for i := range nodes {
		nodes[i].NodeID = int32(i + 1)
		if err := nodes[i].Set("listeners", addresses[i]); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

func checkDir(dir string, nodes int) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("cannot use the data directory: %w", err)
	}
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !strings.HasPrefix(e.Name(), nodePrefix) })
	if n := len(entries); n > 0 && n != nodes {
		return &SizeError{Dir: dir, Nodes: n}
	}
	return nil
}

// startNodes starts all at once, since a node that finds a peer missing pauses before it calls again.
func (c *Cluster) startNodes(nodes []config.Broker, logger zerolog.Logger) error {
	logger = logger.Hook(zerolog.HookFunc(c.dropWarningsWhileClosing))
	started, failures := make([]*broker.Broker, len(nodes)), make([]error, len(nodes))
	var all sync.WaitGroup
	for i, n := range nodes {
		all.Go(func() {
			n.DataDir = filepath.Join(c.dir, fmt.Sprint(nodePrefix, n.NodeID))
			if n.Remote.URL == "" {
				n.Remote.URL, n.Remote.BesideData = remoteURL(c.dir), true
			}
			b, err := broker.Start(broker.Options{Config: n, Logger: logger.With().Int32("broker", n.NodeID).Logger()})
			if err != nil {
				failures[i] = fmt.Errorf("node %d: %w", n.NodeID, err)
				return
			}
			started[i] = b
			c.watchers.Go(func() { c.watch(n.NodeID, b) })
		})
	}
	all.Wait()
	c.brokers = slices.DeleteFunc(started, func(b *broker.Broker) bool { return b == nil })
	return cmp.Or(failures...)
}

// remoteURL is the remote storage of a cluster that has been given none.
func remoteURL(dir string) string {
	dir, _ = filepath.Abs(filepath.Join(dir, remoteDir)) // after an error the URL is refused, if it is used
	return (&url.URL{Scheme: "file", Path: dir}).String()
}

// dropWarningsWhileClosing keeps each node of a closing cluster from warning that the others have gone. The last lines of
// the audit log are of a lower level, and must pass.
func (c *Cluster) dropWarningsWhileClosing(event *zerolog.Event, level zerolog.Level, _ string) {
	select {
	case <-c.closing:
		if level == zerolog.WarnLevel {
			event.Discard()
		}
	default:
	}
}

func (c *Cluster) watch(node int32, b *broker.Broker) {
	select {
	case err := <-b.Failed():
		err = fmt.Errorf("node %d: %w", node, err)
		if c.failure.CompareAndSwap(nil, &err) {
			c.failed <- err
		}
	case <-c.closing:
	}
}

func (c *Cluster) await(ctx context.Context) error {
	for began := time.Now(); !broker.AllReady(c.brokers); {
		select {
		case <-time.After(max(readyPoll, time.Since(began)/64)):
		case err := <-c.failed:
			return err
		case <-ctx.Done():
			for i, b := range c.brokers {
				if why := b.Ready(); why != nil {
					return fmt.Errorf("%w, and node %d is not ready: %w", context.Cause(ctx), i+1, why)
				}
			}
			return context.Cause(ctx)
		}
	}
	return nil
}

// Addrs are where the nodes serve clients, in the order of their ids.
func (c *Cluster) Addrs() []string {
	addresses := make([]string, len(c.brokers))
	for i, b := range c.brokers {
		addresses[i] = b.Addr()
	}
	return addresses
}

// Dir holds the nodes' data directories.
func (c *Cluster) Dir() string { return c.dir }

// Failed delivers the first error after which a node cannot go on.
func (c *Cluster) Failed() <-chan error { return c.failed }

// Close stops the nodes cleanly. Its error includes the one that Failed has or had.
func (c *Cluster) Close() error { return c.close() }

func (c *Cluster) shutDown() error {
	close(c.closing)
	c.watchers.Wait()
	err := broker.CloseAll(c.brokers)
	if c.temporary && !errors.Is(err, storage.ErrStopAbandoned) { // the removal would wait for the same disk
		err = errors.Join(err, os.RemoveAll(c.dir))
	}
	if failure := c.failure.Load(); failure != nil {
		err = errors.Join(*failure, err)
	}
	return err
}
