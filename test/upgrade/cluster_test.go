//go:build upgrade && linux

package upgrade

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/broker/admin"
	"millrace/test/rig"
)

// cluster is a test's nodes, each on a disk image. Its methods fail the test.
type cluster struct {
	*rig.Cluster
	t     *testing.T
	disks map[int]*rig.Disk
}

// startRelease founds a cluster with the release's program.
func startRelease(t *testing.T, nodes int) *cluster {
	t.Helper()
	c, dirs := &cluster{t: t, disks: map[int]*rig.Disk{}}, map[int]string{}
	for node := 1; node <= nodes; node++ {
		disk, err := rig.MountImage(t.TempDir(), 256<<20)
		if err != nil {
			fmt.Fprintf(os.Stderr, "SKIPPING %s: %v\n", t.Name(), err)
			t.Skip(err)
		}
		t.Cleanup(func() { must(t, disk.Unmount()) })
		c.disks[node], dirs[node] = disk, disk.Path
	}
	settings := map[string]string{
		"leader.imbalance.check.interval.seconds": "1", // so that each node leads, whichever program it runs
		"offsets.topic.num.partitions":            "3",
		"transaction.state.log.num.partitions":    "3",
	}
	var err error
	c.Cluster, err = rig.PrepareCluster(rig.ClusterOptions{
		Options: rig.Options{Kind: rig.Millrace, Dir: t.TempDir(), Binary: release, Settings: settings},
		Nodes:   nodes, DataDirs: dirs,
	})
	must(t, err)
	c.CloseAfter(t)
	must(t, c.Run())
	return c
}

func (c *cluster) client(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	return c.Client(c.t, append([]kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1),
	}, options...)...)
}

func (c *cluster) launch(nodes ...int) {
	c.t.Helper()
	for _, node := range nodes {
		must(c.t, c.Node(node).Launch())
	}
}

// replace takes one step of the manual's rolling upgrade.
func (c *cluster) replace(node int, binary string) {
	c.t.Helper()
	must(c.t, c.Node(node).Stop())
	must(c.t, c.Node(node).UseBinary(binary))
	must(c.t, c.Node(node).Run())
	c.awaitWhole()
}

// status runs that command of the given program.
func (c *cluster) status(binary string, flags ...string) (status admin.Status) {
	c.t.Helper()
	args := append([]string{"cluster", "status", "--json", "--brokers", strings.Join(c.Seeds(), ",")}, flags...)
	cmd := exec.CommandContext(c.t.Context(), binary, args...)
	cmd.Stderr = c.t.Output()
	output, err := cmd.Output()
	if err != nil {
		c.t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	must(c.t, json.Unmarshal(output, &status))
	return status
}

// awaitWhole asks with the release's command line, which operators' scripts may still use.
func (c *cluster) awaitWhole() {
	c.t.Helper()
	must(c.t, c.AwaitReady())
	c.status(release, "--wait", waitTimeout.String())
}

func (c *cluster) awaitVersion(want int) {
	c.t.Helper()
	eventually(c.t, fmt.Sprint("the cluster is at version ", want), func() error {
		if got := c.status(current).Version; got != want {
			return fmt.Errorf("it is at %d", got)
		}
		return nil
	})
}

// awaitOutputOf runs do, and then waits until each of the nodes has printed the text anew.
func (c *cluster) awaitOutputOf(do func(), text string, nodes ...int) {
	c.t.Helper()
	before := map[int]int{}
	for _, node := range nodes {
		before[node] = len(c.Node(node).Output())
	}
	do()
	for _, node := range nodes {
		eventually(c.t, fmt.Sprintf("node %d says %q", node, text), func() error {
			if output := c.Node(node).Output()[before[node]:]; !strings.Contains(output, text) {
				return fmt.Errorf("it says %s", output)
			}
			return nil
		})
	}
}
