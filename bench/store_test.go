package main

import (
	"encoding/xml"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"millrace/test/rig"
)

func tableOf(id string, m measure, values map[rig.Kind][]float64) table {
	t := newTable(id, "Title of "+id)
	for kind, rounds := range values {
		for _, v := range rounds {
			t.rounds[kind] = append(t.rounds[kind], figures{m: v})
		}
	}
	return t
}

func TestARerunReplacesOnlyItsCase(t *testing.T) {
	s := store{root: t.TempDir(), suite: &compareSuite, command: "first"}
	const before, after = "Kept above.\n<!-- begin generated: compare -->\n", "<!-- end generated: compare -->\nKept below.\n"
	if err := replaceFile(filepath.Join(s.root, documentPath), before+"stale\n"+after); err != nil {
		t.Fatal(err)
	}
	small := tableOf("small", produceThroughput, map[rig.Kind][]float64{rig.Millrace: {777, math.NaN()}})
	small.stopped[nats] = "it would not start"
	for _, measured := range []table{
		small,
		tableOf("base", produceThroughput, map[rig.Kind][]float64{rig.Millrace: {111}, rig.Kafka: {222}, bare: {333}}),
		tableOf("base", produceThroughput, map[rig.Kind][]float64{rig.Millrace: {888}, rig.Kafka: {444}}),
	} {
		if err := s.save(measured); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(filepath.Join(s.root, documentPath))
	if err != nil {
		t.Fatal(err)
	}
	rest := string(text)
	for _, want := range []string{before, "| base | 2.00 × Kafka | met |", "(performance/produce.svg)", "| 888 | 444 | 2.00 |", "| 777 |", "it would not start", after} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, text)
		}
	}
	if strings.Contains(string(text), "stale") || strings.Contains(string(text), "333") {
		t.Errorf("old results remain in:\n%s", text)
	}
	image, err := os.ReadFile(filepath.Join(s.root, "docs/performance/produce.svg"))
	var plotted struct {
		Labels []string `xml:"text"`
	}
	if err != nil || xml.Unmarshal(image, &plotted) != nil || !strings.HasSuffix(strings.Join(plotted.Labels, ","), "base,888 Millrace,444 Kafka") {
		t.Errorf("got the plot %s: %v", image, err)
	}
}

func TestTheDocumentHasARegionForEverySuite(t *testing.T) {
	text, err := os.ReadFile(filepath.Join("..", documentPath))
	if err != nil {
		t.Fatal(err)
	}
	root, all := t.TempDir(), archive{}
	for _, s := range suites {
		all[s.name] = &savedSuite{}
	}
	if err := replaceFile(filepath.Join(root, documentPath), string(text)); err != nil {
		t.Fatal(err)
	}
	if err := all.render(root); err != nil {
		t.Error(err)
	}
}

func TestLossesAreListedWithTheirMargin(t *testing.T) {
	// Kafka's throughput is the higher, but the generator held both back, and Millrace was the cheaper.
	starved := tableOf("base", produceThroughput, map[rig.Kind][]float64{rig.Millrace: {100}, rig.Kafka: {101}})
	starved.rounds[rig.Millrace][0][produceShare] = 60
	starved.rounds[rig.Millrace][0][produceBrokerCPU], starved.rounds[rig.Kafka][0][produceBrokerCPU] = 1, 3
	var p page
	p.verdicts(&compareSuite, []table{
		starved,
		tableOf("small", produceThroughput, map[rig.Kind][]float64{rig.Millrace: {4, 6}, rig.Kafka: {1, 2}, nats: {5, 9}}),
		tableOf("tail", tailP99, map[rig.Kind][]float64{rig.Millrace: {4, 6}, rig.Kafka: {7, 9}, nats: {1, 3}}),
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
