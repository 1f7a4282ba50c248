//go:build browser

package console

import (
	"flag"
	"fmt"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	benchNodes      = flag.Int("nodes", 3, "nodes of the benchmark's cluster")
	benchReplicas   = flag.Int("replicas", 1, "replicas of each partition")
	benchTopics     = flag.Int("topics", 100, "topics of the benchmark's cluster")
	benchPartitions = flag.Int("partitions", 100, "partitions of each topic")
)

// shownAt gives the milliseconds from the start of navigation to the frame after the page has its figures.
const shownAt = `new Promise((resolve) => {
	const look = () => requestAnimationFrame(document.querySelector("main").ariaBusy === "false" ? () => resolve(performance.now()) : look);
	look();
})`

// BenchmarkOpen loads each page with an empty browser cache. Every partition has a record, and a group has committed in each.
func BenchmarkOpen(b *testing.B) {
	total := *benchTopics * *benchPartitions
	s := start(b, *benchNodes, []string{fmt.Sprint("max.partitions=", total+100)})
	for i := range *benchTopics {
		s.create(fmt.Sprint("topic-", i), int32(*benchPartitions), int16(*benchReplicas))
	}
	var records []*kgo.Record
	for i := range total {
		records = append(records, record(fmt.Sprint("topic-", i / *benchPartitions), int32(i%*benchPartitions), "key", "value"))
	}
	s.write(records...)
	for i := range *benchTopics {
		s.commit("everything", fmt.Sprint("topic-", i), make([]int64, *benchPartitions)...)
	}
	p := browse(b, s.visit(1).base)
	for _, c := range [][2]string{
		{"cluster", ""},
		{"topics", "topics"},
		{"topics-by-size", "topics?sort=size"},
		{"partitions", "topic?name=topic-0"},
		{"records", "topic?name=topic-0&tab=records"},
		{"groups", "groups"},
		{"group", "group?name=everything"},
	} {
		b.Run(c[0], func(b *testing.B) {
			p.t = b
			var sum, worst float64
			for b.Loop() {
				run(p, chromedp.Navigate("about:blank"))
				_, err := chromedp.Call(p.ctx, network.ClearBrowserCache, cdp.Empty{})
				must(b, err)
				run(p, chromedp.Navigate(p.base+"/#/"+c[1]))
				millis := eval[float64](p, shownAt)
				sum, worst = sum+millis, max(worst, millis)
				if !eval[bool](p, `Boolean(document.querySelector("tbody tr") && !document.querySelector(".notice.bad"))`) {
					b.Fatalf("the page shows:\n%s", eval[string](p, "document.body.innerText"))
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(sum/float64(b.N), "mean-ms")
			b.ReportMetric(worst, "worst-ms")
		})
	}
}
