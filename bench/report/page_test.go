package report

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"millrace/test/rig"
)

func TestReportGivesRatiosAndVerdicts(t *testing.T) {
	const (
		produceThroughput Measure = "Produce throughput, MB/s"
		fetchThroughput   Measure = "Fetch throughput, MB/s"
		firstRecord       Measure = "Exec to first acknowledged record, ms"
		idleMemory        Measure = "Idle resident memory, MiB"
	)
	measured := Table{ID: "Case", Title: "Case", Rounds: map[rig.Kind][]Figures{
		rig.Millrace: {
			{produceThroughput: 1500, fetchThroughput: 990, firstRecord: 42},
			{produceThroughput: 2500, fetchThroughput: 990, firstRecord: 42},
		},
		rig.Kafka: {{produceThroughput: 1000, fetchThroughput: 1000, firstRecord: 4000}},
	}}
	var p Page
	p.Results(measured, []Measure{produceThroughput, fetchThroughput, firstRecord, idleMemory})
	p.Targets(Layout{Targets: []Target{
		NewTarget("Produce throughput at least Kafka's", RatioTo(rig.Kafka, produceThroughput, AtLeast(1))),
		NewTarget("Fetch throughput at least Kafka's", RatioTo(rig.Kafka, fetchThroughput, AtLeast(1)), "Case", "Other"),
		NewTarget("Exec to first acknowledged record under 300 ms", Median(firstRecord, AtMost(300))),
		NewTarget("Idle resident memory under 40 MiB", Median(idleMemory, AtMost(40))),
	}}, []Table{measured})
	const want = `
### Case

| Measure | Millrace | Kafka | Millrace / Kafka |
|---|---:|---:|---:|
| Produce throughput, MB/s | 2000 (1500–2500) | 1000 | 2.00 |
| Fetch throughput, MB/s | 990 | 1000 | 0.990 |
| Exec to first acknowledged record, ms | 42.0 | 4000 | 0.0105 |

### Targets

| Target | Case | Measured | Verdict |
|---|---:|---:|---:|
| Produce throughput at least Kafka's | Case | 2.00 × Kafka | met |
| Fetch throughput at least Kafka's | Case | 0.990 × Kafka | **missed** |
| Fetch throughput at least Kafka's | Other |  | not measured |
| Exec to first acknowledged record under 300 ms | Case | 42.0 | met |
| Idle resident memory under 40 MiB |  |  | not measured |
`
	if diff := cmp.Diff(want, p.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
