//go:build browser

package console

import (
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/rig"
)

// TestANetworkCutInChromium looks at a cut from both its sides. Node 3 goes on running, and the browser can still reach it.
func TestANetworkCutInChromium(t *testing.T) {
	t.Parallel()
	var network rig.Network
	t.Cleanup(network.Close)
	settings := map[string]string{
		"offsets.topic.num.partitions": "3", "log.retention.ms": "-1", "auto.leader.rebalance.enable": "false",
		"remote.log.storage.system.enable": "true", "remote.storage.url": "file://" + t.TempDir(), "remote.log.manager.task.interval.ms": "100",
	}
	options := rig.Options{Kind: rig.Millrace, Dir: t.TempDir(), Settings: settings}
	nodes, err := rig.StartCluster(rig.ClusterOptions{Nodes: 3, Options: options, Route: network.Route})
	must(t, err)
	nodes.CloseAfter(t)
	client := nodes.Client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	s := processes{&cluster{t: t, ctx: t.Context(), client: client, admin: kadm.NewClient(client)}, nodes}
	s.place("orders", []int32{3, 1, 2})
	s.place("spread", []int32{1}, []int32{3})
	eventually(t, func() error { // a new cluster takes a moment to reach the version that has the settings
		_, err := s.admin.CreateTopic(s.ctx, 2, 3, map[string]*string{"remote.storage.enable": new("true"), "local.retention.ms": new("1")}, "archive")
		return err
	})
	s.fill("orders", 1, 40)
	s.fill("spread", 2, 10)
	s.fill("archive", 2, 100)
	s.commit("billing", "orders", 15)
	majority, minority := "http://"+nodes.Node(1).HTTPAddr, "http://"+nodes.Node(3).HTTPAddr
	p := browse(t, majority)
	p.open("topics")
	p.until(`/^[1-9].* K?i?B$/.test(document.querySelector('[data-key="archive"] [data-title="In remote storage"]')?.innerText)`)
	p.shootEveryPage("whole")

	network.Cut(3)
	s.console().await("/api/topics?q=orders", `"records":40,`, `"leaderless":0,"underReplicated":1`)
	s.console().expect("/api/records", `{"topic":"orders","partition":0}`, http.StatusOK, `"offset":40`)
	p.open("")
	p.see("main", "2 of 3", "Down", "Partly unavailable", "left out: the replies of node 3")
	p.open("topics")
	p.see(`tr[data-key="orders"]`, "1 under-replicated", "41")
	p.see(`tr[data-key="spread"]`, "1 without a leader", "Unknown")
	p.shootEveryPage("cut-majority")

	p.base = minority
	p.open("")
	p.see("main", "The controller has no leader", "open the console of another", "1 of 3", "Not yet synced\n–")
	p.shoot("cut-minority-cluster")
	p.open("topics")
	p.see(`tr[data-key="orders"] [data-title=Records]`, "Unknown") // not the 40 that it last knew
	p.see(`tr[data-key="orders"] [data-title^=Size]`, "–")         // not that of its own replica alone
	p.see(`tr[data-key="archive"] [data-title="In remote storage"]`, "–")
	if text := eval[string](p, `document.querySelector('tr[data-key="orders"]').innerText`); strings.Contains(text, "In sync") {
		t.Errorf("a node that is cut off shows %q", text)
	}
	p.shoot("cut-minority-topics")
	p.open("groups")
	p.see("main", "groups may be missing")
	p.shoot("cut-minority-groups")

	network.Heal()
	p.open("topics")
	p.see(`tr[data-key="orders"]`, "In sync", "41")
	p.open("")
	p.see("main", "3 of 3")
}

// shootEveryPage saves pictures of the cluster of TestANetworkCutInChromium.
func (p *page) shootEveryPage(prefix string) {
	p.t.Helper()
	if screenshots == "" {
		return
	}
	for name, route := range map[string]string{
		"cluster": "", "topics": "topics", "partitions": "topic?name=archive", "records": "topic?name=spread&tab=records",
		"settings": "topic?name=archive&tab=settings", "groups": "groups", "group": "group?name=billing", "schemas": "schemas",
		"security": "security",
	} {
		p.open(route)
		p.shoot(prefix + "-" + name)
	}
}
