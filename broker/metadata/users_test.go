package metadata

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/quota"
	"millrace/replication/membership"
)

func TestUsersACLsAndQuotasWaitForEveryInitialNode(t *testing.T) {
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
	late := Node{Member: Member{Node: 2, Directory: "b"}}
	first := Command{FirstUsers: map[string]User{"admin": {"M": {Iterations: 1}}}}
	apply(Command{Bootstrap: &Bootstrap{ClusterID: "c", Nodes: []Node{current, late}}})
	for _, c := range []Command{
		first, {AlterUser: &AlterUser{Name: "a", Set: User{"M": {}}}}, {ChangeACLs: new(ChangeACLs)}, {ChangeQuotas: []quota.Change{{}}},
	} {
		if _, err := state.Apply(c); !errors.Is(err, kerr.UnsupportedVersion) {
			t.Errorf("a cluster that is still forming gives %v", err)
		}
	}
	if !state.Has(current) || state.Nodes[1].Address(DefaultListener) != "a:1" {
		t.Errorf("a cluster that is still forming has %+v", state.Nodes[1])
	}
	late.Client, late.Versions = "b:1", membership.Supported
	apply(Command{Register: &late})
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
