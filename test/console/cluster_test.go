package console

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
)

func TestAnyNodeShowsTheWholeCluster(t *testing.T) {
	s := start(t, 3, []string{"auto.leader.rebalance.enable=false"})
	s.create("orders", 3, 3)
	s.create("lonely", 3, 1)
	s.fill("orders", 3, 90)
	s.commit("billing", "orders", 30, 20, 5)
	sum := func(name string, nodes ...int) (total float64) {
		for _, node := range nodes {
			total += s.visit(node).scrape()[name]
		}
		return total
	}
	for node := 1; node <= 3; node++ {
		v := s.visit(node)
		v.await("/api/cluster", `"leaderless":0,"underReplicated":0`, `"warnings":[]`)
		v.await("/api/topics?q=ORD", `"records":90,"lag":0`, `"partitions":3,"replicas":3,"leaderless":0,"underReplicated":0`, `"total":1,`)
		v.await("/api/topics?sort=records", `"rows":[{"records":90`)
		v.await("/api/groups?sort=lag", `"name":"billing"`, `"topics":["orders"],"lag":35`)
		v.await("/api/group?group=billing&sort=lag", `"rows":[{"topic":"orders","partition":2,"committed":5,"end":30,"lag":25`)
		v.await("/api/traffic", `"1":{`, `"2":{`, `"3":{`)
		if got := walk(v, "/api/records?topic=orders", node == 2); !slices.Equal(got, span(0, 90, nil)) {
			t.Errorf("node %d shows %v", node, got)
		}
		v.await("/api/topics?q=lonely", `"leaderless":0`)
		for partition := range 3 {
			v.expect("/api/records", fmt.Sprintf(`{"topic":"lonely","partition":%d,"key":""}`, partition), http.StatusOK,
				fmt.Sprintf(`"offset":%d`, node-1))
		}
	}
	if lag := sum(`millrace_group_lag{group="billing",topic="orders"}`, 1, 2, 3); lag != 35 {
		t.Errorf("the nodes report a lag of %v together", lag)
	}
	type partition struct{ Leader, Bytes, Cached, End int }
	rows := get[struct{ Rows []partition }](s.visit(1), "/api/partitions?topic=orders").Rows
	for _, p := range rows {
		if p.End != 30 || p.Bytes <= 0 || p.Cached > p.Bytes {
			t.Errorf("a partition that has just been written is %+v", p)
		}
	}

	s.commit("loner", "lonely", 0, 0, 0)
	gone := rows[0].Leader
	left := slices.DeleteFunc([]int{1, 2, 3}, func(node int) bool { return node == gone })
	must(t, s.nodes[gone-1].Close())
	v := s.visit(left[0])
	v.await("/api/cluster", fmt.Sprintf(`"id":%d,"up":false`, gone), `"leaderless":1,"underReplicated":6`, fmt.Sprintf("node %d is down", gone))
	v.await("/api/topics?q=lonely", `"records":-1,"lag":-1,"bytes":-1`)
	v.await("/api/group?group=loner", `"topics":["lonely"],"lag":-1`, `"end":3,"lag":3`, `"end":-1,"lag":-1`)
	eventually(t, func() error {
		if complete := sum("millrace_group_lag_complete", left...); complete != 1 {
			return fmt.Errorf("%v of two nodes say that their lag is complete", complete)
		}
		return nil
	})
	if lag := sum(`millrace_group_lag{group="loner",topic="lonely"}`, left...); lag != 0 {
		t.Errorf("the metric gives %v, which is part of an unknown lag", lag)
	}
	v.await("/api/records?topic=lonely&from=newest", "1 of 3 partitions could not be read", `"offset":2`)
	v.await("/metrics", "millrace_leaderless_partitions 1\n", `millrace_nodes{state="down"} 1`)
	eventually(t, func() error {
		short, elections := sum("millrace_under_replicated_partitions", left...), v.scrape()[`millrace_elections_total{of="partition"}`]
		if short != 6 || elections == 0 { // the offsets' topic has three partitions too
			return fmt.Errorf("%v under-replicated partitions and %v elections", short, elections)
		}
		return nil
	})
	s.write(record("orders", 0, "k", "v"))
	v.await("/api/topics?q=orders", `"records":91`, `"underReplicated":3`)
	v.await("/api/partitions?topic=orders", fmt.Sprintf(`{"node":%d,"inSync":false,"down":true,"lag":`, gone))
}

func TestNodesAreSeenWhateverTheirListeners(t *testing.T) {
	s := start(t, 2, []string{"listeners=OWN{node}://127.0.0.1:0", "listener.security.protocol.map=OWN{node}:PLAINTEXT"})
	s.visit(1).await("/api/cluster", `"id":2`)
	s.visit(1).expect("/api/topics", `{"name":"orders","partitions":2,"replicas":1}`, http.StatusOK, "")
	for node := 1; node <= 2; node++ {
		s.visit(node).await("/api/topics", `"name":"orders"`, `"leaderless":0`)
		s.visit(node).expect("/api/records", `{"topic":"orders","partition":0}`, http.StatusOK, "")
		s.visit(node).expect("/api/records", `{"topic":"orders","partition":1}`, http.StatusOK, "")
	}
	s.visit(2).expect("/api/topics", "", http.StatusOK, `"records":4,`)
}
