package compare

import (
	"encoding/xml"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"millrace/bench/harness"
	"millrace/bench/report"
	"millrace/test/rig"
)

func tableOf(id string, m report.Measure, values map[rig.Kind][]float64) report.Table {
	t := report.NewTable(id, "Title of "+id)
	for kind, rounds := range values {
		for _, v := range rounds {
			t.Rounds[kind] = append(t.Rounds[kind], report.Figures{m: v})
		}
	}
	return t
}

func TestARerunReplacesOnlyItsCase(t *testing.T) {
	dir := t.TempDir()
	const before, after = "Kept above.\n<!-- begin generated: compare -->\n", "<!-- end generated: compare -->\nKept below.\n"
	rig.Must(t, os.WriteFile(filepath.Join(dir, report.DocumentFile), []byte(before+"stale\n"+after), 0o600))
	small := tableOf("small", harness.ProduceThroughput, map[rig.Kind][]float64{rig.Millrace: {777, math.NaN()}})
	small.Stopped[report.NATS] = "it would not start"
	for _, measured := range []report.Table{
		small,
		tableOf("base", harness.ProduceThroughput, map[rig.Kind][]float64{rig.Millrace: {111}, rig.Kafka: {222}, report.Bare: {333}}),
		tableOf("base", harness.ProduceThroughput, map[rig.Kind][]float64{rig.Millrace: {888}, rig.Kafka: {444}}),
	} {
		store, err := report.OpenStore(dir)
		rig.Must(t, err)
		rig.Must(t, store.Save(Suite.Layout, Suite.Phases, "", measured))
	}
	text, err := os.ReadFile(filepath.Join(dir, report.DocumentFile))
	if err != nil {
		t.Fatal(err)
	}
	rest := string(text)
	for _, want := range []string{
		before, "| base | 2.00 × Kafka | met |", "(plots/produce.svg)", "| 888 | 444 | 2.00 |", "| 777 |",
		"it would not start", after,
	} {
		var found bool
		_, rest, found = strings.Cut(rest, want)
		if !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, text)
		}
	}
	if strings.Contains(string(text), "stale") || strings.Contains(string(text), "333") {
		t.Errorf("old results remain in:\n%s", text)
	}
	image, err := os.ReadFile(filepath.Join(dir, "plots/produce.svg"))
	var plotted struct {
		Labels []string `xml:"text"`
	}
	if err != nil || xml.Unmarshal(image, &plotted) != nil ||
		!strings.HasSuffix(strings.Join(plotted.Labels, ","), "base,888 Millrace,444 Kafka") {
		t.Errorf("got the plot %s: %v", image, err)
	}
}

func TestLossesAreListedWithTheirMargin(t *testing.T) {
	// Kafka's throughput is the higher, but the generator held both back, and Millrace was the cheaper.
	starved := tableOf("base", harness.ProduceThroughput, map[rig.Kind][]float64{rig.Millrace: {100}, rig.Kafka: {101}})
	starved.Rounds[rig.Millrace][0][produceShare] = 60
	starved.Rounds[rig.Millrace][0][harness.ProduceBrokerCPU], starved.Rounds[rig.Kafka][0][harness.ProduceBrokerCPU] = 1, 3
	var p report.Page
	p.Targets(Suite.Layout, []report.Table{
		starved,
		tableOf("small", harness.ProduceThroughput, map[rig.Kind][]float64{rig.Millrace: {4, 6}, rig.Kafka: {1, 2}, report.NATS: {5, 9}}),
		tableOf("tail", tailP99, map[rig.Kind][]float64{rig.Millrace: {4, 6}, rig.Kafka: {7, 9}, report.NATS: {1, 3}}),
	})
	const want = `| all | slower in 1 of 5 comparisons | **missed** |

### Where Millrace loses

| Case | Measure | Millrace | Peer | Margin |
|---|---:|---:|---:|---:|
| small | Produce throughput, MB/s | 5.00 (4.00–6.00) | NATS: 7.00 (5.00–9.00) | within the spread |
| tail | End-to-end p99, ms | 5.00 (4.00–6.00) | NATS: 2.00 (1.00–3.00) | **beyond the spread** |
`
	if !strings.HasSuffix(p.String(), want) || !strings.Contains(p.String(), "| base | 3.00 × Kafka, by broker CPU | met |") {
		t.Errorf("got:\n%s", &p)
	}
}
