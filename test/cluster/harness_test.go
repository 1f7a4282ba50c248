//go:build linux

package cluster

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/rig"
)

// cluster is a test's nodes. Its methods fail the test, unless they return an error.
type cluster struct {
	*rig.Cluster
	t      *testing.T
	direct map[int]*kgo.Client
}

type settings = map[string]string

// prepare makes three nodes, unless told otherwise, and runs none.
func prepare(t *testing.T, options rig.ClusterOptions) *cluster {
	t.Helper()
	if options.Nodes == 0 {
		options.Nodes = 3
	}
	all := settings{"leader.imbalance.check.interval.seconds": "1", "auto.create.topics.enable": "false"}
	maps.Copy(all, options.Settings)
	options.Kind, options.Dir, options.Settings = rig.Millrace, t.TempDir(), all
	nodes, err := rig.PrepareCluster(options)
	must(t, err)
	c := &cluster{nodes, t, map[int]*kgo.Client{}}
	c.CloseAfter(t)
	return c
}

func start(t *testing.T, options rig.ClusterOptions) *cluster {
	t.Helper()
	c := prepare(t, options)
	must(t, c.Run())
	return c
}

func with(s settings) rig.ClusterOptions {
	return rig.ClusterOptions{Options: rig.Options{Settings: s}}
}

// fixedLeaders is for scenarios in which only a failure should move a leadership.
var fixedLeaders = settings{"auto.leader.rebalance.enable": "false"}

func (c *cluster) client(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	return c.Client(c.t, append([]kgo.Opt{
		kgo.ProduceRequestTimeout(2 * time.Second), kgo.RequestTimeoutOverhead(3 * time.Second),
	}, options...)...)
}

// at sends requests to one node, and only once.
func (c *cluster) at(node int) *kgo.Broker {
	process := c.Node(node).PID() // a connection to an earlier one would fail its first request
	if c.direct[process] == nil {
		c.direct[process] = c.client(kgo.SeedBrokers(c.Node(node).Addr), kgo.RequestRetries(0))
	}
	return c.direct[process].SeedBrokers()[0]
}

// running lists the nodes that have a process, but for the given ones.
func (c *cluster) running(except ...int) (nodes []int) {
	for _, b := range c.Nodes {
		if b.Running() && !slices.Contains(except, b.ID) {
			nodes = append(nodes, b.ID)
		}
	}
	return nodes
}

func (c *cluster) stop(nodes ...int) {
	c.t.Helper()
	for _, node := range nodes {
		must(c.t, c.Node(node).Stop())
	}
}

func (c *cluster) launch(nodes ...int) {
	c.t.Helper()
	for _, node := range nodes {
		must(c.t, c.Node(node).Launch())
	}
}

// run launches nodes and waits until /readyz passes on each.
func (c *cluster) run(nodes ...int) {
	c.t.Helper()
	c.launch(nodes...)
	for _, node := range nodes {
		must(c.t, c.Node(node).AwaitReady())
	}
}

func (c *cluster) awaitOutput(node int, text string) {
	c.t.Helper()
	eventually(c.t, fmt.Sprintf("node %d says %q", node, text), func() error {
		return unless(strings.Contains(c.Node(node).Output(), text), "it has not")
	})
}

// probe returns an error unless the path answers with the status.
func (c *cluster) probe(node int, path string, status int) error {
	client := http.Client{Timeout: waitTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get("http://" + c.Node(node).HTTPAddr + path)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return unless(reply.StatusCode == status, "%s of node %d answers %d: %s", path, node, reply.StatusCode, body)
}

// expectAliveAndUnready is how a node that waits for others must look to an orchestrator.
func (c *cluster) expectAliveAndUnready(node int) {
	c.t.Helper()
	eventually(c.t, "/healthz passes", func() error { return c.probe(node, "/healthz", http.StatusOK) })
	must(c.t, c.probe(node, "/readyz", http.StatusServiceUnavailable))
}

// millrace runs the program to its end, and returns all that it printed.
func millrace(t *testing.T, args ...string) (string, error) {
	t.Helper()
	binary, err := rig.Binary()
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, binary, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("millrace %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return string(output), err
}
