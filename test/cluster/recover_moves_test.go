//go:build linux

package cluster

import (
	"net"
	"strings"
	"testing"

	"millrace/broker/admin"
	"millrace/test/rig"
)

// The controller's log may hold the end of the move, which would delete a replica that had been forced before it.
func TestAMovingPartitionIsRecoveredOnlyAfterTheController(t *testing.T) {
	t.Parallel()
	c := start(t, rig.ClusterOptions{})
	events := c.createOn("events", nil, []int32{1, 2})
	c.Node(3).Kill()
	eventually(t, "node 1 knows of the move", func() error {
		events.beginReassignment(map[int32][]int32{0: {1, 2, 3}})
		return unless(c.reassigning() == 1, "it does not")
	})
	c.Node(2).Kill()

	conn, err := net.Dial("tcp", c.Node(1).Addr)
	must(t, err)
	defer conn.Close()
	var inspection admin.Reply
	eventually(t, "the controller and the partition are stuck", func() error {
		inspection, err = admin.Call(t.Context(), conn, admin.Request{FindStuck: true})
		return unless(err == nil && len(inspection.Recoveries) == 2, "the inspection is %+v (%v)", inspection, err)
	})
	reply, err := admin.Call(t.Context(), conn, admin.Request{Recover: inspection.Recoveries[1:]})
	must(t, err)
	if !strings.Contains(reply.Error, "the controller must have a leader") {
		t.Fatalf("recovering the partition alone gives %+v", reply)
	}
	reply, err = admin.Call(t.Context(), conn, admin.Request{Recover: inspection.Recoveries})
	if err != nil || len(reply.Recoveries) != 2 {
		t.Errorf("recovering both gives %+v (%v)", reply, err)
	}
}
