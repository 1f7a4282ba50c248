//go:build browser

package console

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// seeTraffic begins on the cluster's page, while the topic clicks is written and read.
func (p *page) seeTraffic(s *cluster) {
	p.t.Helper()
	for range 3 {
		request := kmsg.NewPtrDeleteTopicsRequest()
		request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: new("missing")}}
		_, err := request.RequestWith(s.ctx, s.client)
		must(p.t, err)
	}
	p.until(`/^UNKNOWN_TOPIC_OR_PARTITION\tDeleteTopics\t.+\t3$/.test(document.querySelector('#errors [data-key^="DeleteTopics"]')?.innerText)`)
	p.shoot("errors")

	rates := func(topic string) string {
		return fmt.Sprintf(`["Records in", "Bytes in", "Bytes out"].map((title) =>
			document.querySelector('[data-key=%q] [data-title="' + title + '"]').innerText)`, topic)
	}
	p.open("topics")
	p.until(rates("clicks") + `.every((text) => /[1-9].*\/s$/.test(text))`)
	p.until(rates("orders") + `.join() === "0/s,0 B/s,0 B/s"`)
	p.shoot("traffic")
	var recordsIn uint64
	type traffic map[string]struct{ Counts map[string]uint64 }
	for _, node := range get[struct{ Topic struct{ Traffic traffic } }](s.visit(2), "/api/partitions?topic=orders").Topic.Traffic {
		recordsIn += node.Counts["recordsIn"]
	}
	if recordsIn != 300 {
		p.t.Errorf("the nodes have counted %d of 300 records", recordsIn)
	}

	got := eval[string](p, `import("./assets/rates.js").then(({ ratesBetween, rateMeter }) => {
		const at = (millis, n) => ({ millis, counts: { n } });
		const before = { 1: at(1000, 10), 2: at(5000, 10) };
		const later = [at(9000, 30), at(100, 30), at(9000, 3)].map((second) => ({ 1: at(3000, 110), 2: second }));
		const rates = [...later, { 1: at(3000, 110) }].map((after) => ratesBetween(before, after));
		return [...rates, rateMeter()("first", before)].map((of) => of("n")).join(" ");
	})`)
	if got != "55 -1 -1 -1 -1" {
		p.t.Errorf("when steady, after a restart, after a reset, with a node gone and at first, the rates are %s", got)
	}
}
