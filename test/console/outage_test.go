//go:build browser

package console

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/rig"
)

// processes is a cluster whose nodes can be frozen and killed. Node 1 serves the console.
type processes struct {
	*cluster
	rig *rig.Cluster
}

// TestOutagesInChromium has parts that share a cluster and a browser, and run in order.
func TestOutagesInChromium(t *testing.T) {
	t.Parallel()
	settings := map[string]string{"offsets.topic.num.partitions": "3", "log.retention.ms": "-1", "auto.leader.rebalance.enable": "false"}
	options := rig.Options{Kind: rig.Millrace, Dir: t.TempDir(), Settings: settings}
	nodes, err := rig.StartCluster(rig.ClusterOptions{Nodes: 3, Options: options})
	must(t, err)
	nodes.CloseAfter(t)
	client := nodes.Client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	s := processes{&cluster{t: t, ctx: t.Context(), client: client, admin: kadm.NewClient(client)}, nodes}
	s.place("idle", []int32{3, 1, 2})
	s.place("local", []int32{1})
	s.place("spread", []int32{1}, []int32{3})
	s.place("led", []int32{1, 2, 3})
	s.fill("idle", 1, 400)
	s.fill("local", 1, 10)
	s.fill("led", 1, 10)
	s.fill("spread", 2, 400)
	s.commit("behind", "local", 1)
	s.commit("stranded", "spread", 0, 0)
	p := browse(t, "http://"+nodes.Node(1).HTTPAddr)
	for _, part := range []func(processes, *page){
		showsUnknownWithANodeDown, storesOnceWithFollowersFrozen, marksOldFigures, showsUnknownWithoutAMajority, stopsATailWithItsNode,
	} {
		t.Run(nameOf(part), func(t *testing.T) {
			s.t, p.t = t, t
			part(s, p)
		})
	}
}

// place creates a topic with the given replicas for each partition, of which the first leads.
func (s processes) place(topic string, replicas ...[]int32) {
	s.t.Helper()
	asked := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: -1, ReplicationFactor: -1}
	for i, nodes := range replicas {
		asked.ReplicaAssignment = append(asked.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: nodes})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, asked)
	response, err := request.RequestWith(s.ctx, s.client)
	must(s.t, err)
	must(s.t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
}

func (s processes) console() visitor {
	return visitor{t: s.t, base: "http://" + s.rig.Node(1).HTTPAddr, change: func(*http.Request) {}}
}

func showsUnknownWithANodeDown(s processes, p *page) {
	s.rig.Node(3).Kill()
	s.console().await("/api/partitions?topic=idle", `"end":400`, `"down":true`)
	p.open("topic?name=idle")
	p.see("tbody tr", "3: down", "400")
	if text := eval[string](p, `document.querySelector("tbody").innerText`); strings.Contains(text, "behind") {
		s.t.Errorf("a replica that has every record is shown as %q", text)
	}
	s.console().await("/api/groups", `"name":"behind"`, `"lag":9`, `"name":"stranded"`, `"partial":false`)
	p.open("groups?sort=lag")
	p.see("tbody tr", "stranded", "Unknown")

	p.open(fmt.Sprint("topic?name=spread&tab=records&from=time&time=", epoch.Add(380*time.Second).UnixMilli()))
	p.see("main", "1 of 2 partitions could not be read", "key-380.")
	must(s.t, s.rig.Run())
	s.console().await("/api/records?topic=spread&from=newest", `"unread":0`)
	p.activate("#newer")
	p.see("[role=alert]", "can be read again")
	p.see("tbody tr", "key-381.")
}

func marksOldFigures(s processes, p *page) {
	s.console().await("/api/cluster", `"underReplicated":0`)
	p.open("")
	p.see("main", "3 of 3")
	p.until(`document.querySelector(".heading .badge").checkVisibility()`)
	s.rig.Node(1).Pause()
	defer s.rig.Node(1).Resume()
	p.see("[role=alert]", "slow to answer", "What is shown is old")
	p.until(`!document.querySelector(".heading .badge").checkVisibility() && getComputedStyle(document.querySelector(".card")).opacity < 1`)
	p.shoot("frozen")
	s.rig.Node(1).Resume()
	p.until(`!document.querySelector(".outdated") && document.querySelector(".heading .badge").checkVisibility()`)
}

func showsUnknownWithoutAMajority(s processes, p *page) {
	s.rig.Node(2).Kill()
	s.rig.Node(3).Kill()
	eventually(s.t, func() error {
		_, text := s.console().call("/api/topics?q=led", "")
		if strings.Contains(text, `"records":0`) {
			s.t.Fatalf("a topic with records is shown as %s", text)
		}
		if !strings.Contains(text, `"records":-1`) {
			return fmt.Errorf("the records are still known: %s", text)
		}
		return nil
	})
	p.open("topics?sort=records&q=l")
	p.see("tbody tr:first-child", "idle", "Unknown")
	p.see(`tr[data-key="led"]`, "Unknown")
	p.see("tbody tr:last-child", "local", "10")
	p.shoot("no-majority")
	s.console().await("/api/groups", "groups may be missing")
	p.open("groups")
	p.see("main", "groups may be missing", "The groups are unknown.")
	p.open("group?name=behind")
	p.see("[role=alert]", "cannot find group")
}

func stopsATailWithItsNode(s processes, p *page) {
	p.tail("local")
	s.rig.Node(1).Kill()
	p.seeTailStop("does not answer")
}
