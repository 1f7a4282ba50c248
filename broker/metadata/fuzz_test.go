package metadata

import (
	"bytes"
	"encoding/json"
	"testing"
)

// FuzzCommands applies any run of the controller's records. The state must survive a checkpoint.
func FuzzCommands(f *testing.F) {
	var seed bytes.Buffer
	node := Node{Member: Member{Node: 1, Directory: "a"}}
	for _, c := range []Command{
		{Bootstrap: &Bootstrap{ClusterID: "c", Nodes: []Node{node}}},
		{Register: &node},
		{CreateTopic: &CreateTopic{}},
		{AddPartitions: &AddPartitions{}},
		{Configure: &Configure{}},
		{Reassign: []Move{{}}},
		{CompleteMoves: []CompletedMove{{}}},
		{Witnesses: []WitnessChoice{{Partitions: []int32{0}}}},
		{Drain: &Drain{}},
		{RemoveNode: &RemoveNode{}},
		{DeleteTopic: &DeleteTopic{}},
		{Removed: &Removed{}},
		{ReserveProducerIDs: &ReserveProducerIDs{}},
	} {
		if err := json.NewEncoder(&seed).Encode(c); err != nil {
			f.Fatal(err)
		}
	}
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, records []byte) {
		state := new(State)
		for line := range bytes.Lines(records) {
			var c Command
			if json.Unmarshal(line, &c) != nil {
				continue
			}
			if next, err := state.Apply(c); err == nil {
				state = next
			}
		}
		saved, err := json.Marshal(state)
		if err == nil {
			err = json.Unmarshal(saved, new(State))
		}
		if err != nil {
			t.Fatalf("%s cannot be restored: %v", saved, err)
		}
	})
}
