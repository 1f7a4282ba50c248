//go:build linux

package cluster

import (
	"errors"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"millrace/test/rig"
)

// expectUnhealthy waits until the check fails, with JSON that has the text.
func (c *cluster) expectUnhealthy(text string) {
	c.t.Helper()
	eventually(c.t, "the check fails with "+text, func() error {
		output, err := c.command("status", "--check", "--json")
		exit, _ := errors.AsType[*exec.ExitError](err)
		return unless(exit != nil && exit.ExitCode() == 3 && strings.Contains(output, `"healthy":false`) && strings.Contains(output, text),
			"it gave %s%v", output, err)
	})
}

func TestTooFewReplicasAreNotHealthy(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 1})
	c.create("events", 1, nil)
	c.operate("status", "--wait", "1m")
	strict := c.create("strict", 1, settings{"min.insync.replicas": "3"})
	c.expectUnhealthy("min.insync.replicas is above the number of replicas of 1 partition")

	c.join()
	c.join()
	c.operate("status", "--wait", "1m")
	c.operate("status", "--wait", "1m", "--check", "--allow-few-replicas")
	c.expectUnhealthy("the only replica of 2 partitions")
	c.operate("rebalance", "--replicas", "3")
	c.operate("status", "--wait", "1m", "--check")

	c.Node(3).Kill()
	c.expectUnhealthy(`"under_min_in_sync":true`)
	eventually(t, "one failing topic leaves the node ready", func() error { return c.probe(1, "/readyz", http.StatusOK) })
	strict.delete()
	c.Node(2).Kill()
	eventually(t, "millrace health fails", func() error {
		output, err := millrace(t, "health", "--http", c.Node(1).HTTPAddr)
		return unless(err != nil && strings.Contains(output, "nor any partition has a leader"), "it gave %s", output)
	})
}

func TestAFullDiskIsNotHealthyButTakesClients(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 1, Options: rig.Options{Settings: settings{"disk.min.free.bytes": "1000000000000000000"}}})
	c.expectUnhealthy("less than disk.min.free.bytes")
	must(t, c.probe(1, "/readyz", http.StatusOK))
}

func TestALostDirectoryIsNotHealthy(t *testing.T) {
	t.Parallel()
	d := startWithDisks(t, 1)
	d.detach(1) // which holds nothing yet, so no partition shows it
	d.expectUnhealthy("node 1 has lost its data directory")
	d.Node(1).Kill()
	d.run(1)
	d.expectUnhealthy("node 1 has started without a data directory")
}

func TestASilentNodeIsNotHealthy(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{Nodes: 2, Options: rig.Options{Settings: settings{"peer.timeout.ms": "120000"}}})
	c.operate("status", "--wait", "1m")
	c.Node(2).Pause()
	c.expectUnhealthy("node 2 does not answer")
}
