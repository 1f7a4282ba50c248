package rig

import (
	"fmt"
	"strings"
	"testing"
)

func TestNodesAreToldTheirCluster(t *testing.T) {
	route := func(from, to int, _ string) string { return fmt.Sprintf("proxy:%d%d", from, to) }
	for _, test := range []struct {
		name    string
		options ClusterOptions
		want    []string // the last is a joiner's; Pn is the address that node n listens on
	}{
		{"lone", ClusterOptions{Nodes: 1}, []string{"--node-id 1 --peer-listen P1", "--node-id 2 --join P1 --peer-listen P2"}},
		{"founders", ClusterOptions{Nodes: 2, Racks: map[int]string{2: "b", 3: "c"}}, []string{
			"--node-id 1 --peers 1@P1,2@P2",
			"--node-id 2 --peers 1@P1,2@P2 --rack b",
			"--node-id 3 --join P1,P2 --rack c --peer-listen P3",
		}},
		{"routed", ClusterOptions{Nodes: 2, Route: route}, []string{
			"--node-id 1 --peers 1@proxy:11,2@proxy:12 --peer-listen P1",
			"--node-id 2 --peers 1@proxy:21,2@proxy:22 --peer-listen P2",
			"--node-id 3 --join proxy:31,proxy:32 --peer-listen P3",
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Setenv("MILLRACE_TEST_BINARY", "never-run")
			test.options.Dir = t.TempDir()
			c, err := PrepareCluster(test.options)
			if err == nil {
				_, err = c.PrepareJoiner()
			}
			if err != nil {
				t.Fatal(err)
			}
			var names []string
			for _, b := range c.Nodes {
				names = append(names, b.PeerAddr, fmt.Sprint("P", b.ID))
			}
			for i, want := range test.want {
				if got := strings.NewReplacer(names...).Replace(strings.Join(c.Nodes[i].command, " ")); !strings.HasSuffix(got, want) {
					t.Errorf("got %q, want it to end in %q", got, want)
				}
			}
		})
	}
}
