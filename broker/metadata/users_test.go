package metadata

import (
	"encoding/json"
	"errors"
	"testing"

	"millrace/replication/membership"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestUsersAndListenersWaitForEveryNodesRelease(t *testing.T) {
	state := new(State)
	apply := func(c Command) {
		t.Helper()
		next, err := state.Apply(c)
		if err != nil {
			t.Fatal(err)
		}
		data, err := json.Marshal(next)
		state = new(State)
		if errors.Join(err, json.Unmarshal(data, state)) != nil {
			t.Fatalf("%s does not survive a checkpoint", data)
		}
	}
	current := Node{Member: Member{Node: 1, Directory: "a"}, Client: "a:1", Listeners: "PLAINTEXT://a:1,SSL://a:2", Versions: membership.Supported}
	old := Node{Member: Member{Node: 2, Directory: "b"}, Client: "b:1", Versions: membership.Versions{Oldest: 1, Newest: 1}}
	first := Command{FirstUsers: map[string]User{"admin": {"M": {Iterations: 1}}}}
	apply(Command{Found: &Found{ClusterID: "c", Nodes: []Node{current, old}}})
	for _, c := range []Command{first, {AlterUser: &AlterUser{Name: "a", Set: User{"M": {}}}}} {
		if _, err := state.Apply(c); !errors.Is(err, kerr.UnsupportedVersion) {
			t.Errorf("a mixed cluster gives %v", err)
		}
	}
	if !state.Has(current) || state.Nodes[1].Listeners != "" || state.Nodes[1].Address(DefaultListener) != "a:1" {
		t.Errorf("a mixed cluster has %+v", state.Nodes[1])
	}
	old.Versions = membership.Supported
	apply(Command{Register: &old})
	if state.Has(current) {
		t.Error("the node is not asked for its listeners")
	}
	apply(Command{Register: &current})
	if state.Nodes[1].Address("SSL") != "a:2" || state.Nodes[2].Address("SSL") != "" {
		t.Errorf("the nodes are %+v", state.Nodes)
	}
	apply(first)
	apply(Command{AlterUser: &AlterUser{Name: "admin", Delete: []string{"M"}}})
	apply(first)
	if len(state.Users) > 0 {
		t.Error("a deleted first user came back")
	}
}
