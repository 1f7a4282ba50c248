package main

import (
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"millrace/test/rig"
)

func TestReportGivesRatiosAndVerdicts(t *testing.T) {
	measured := table{id: "Case", title: "Case", rounds: map[rig.Kind][]figures{
		rig.Millrace: {
			{produceThroughput: 1500, fetchThroughput: 990, firstRecord: 42},
			{produceThroughput: 2500, fetchThroughput: 990, firstRecord: 42},
		},
		rig.Kafka: {{produceThroughput: 1000, fetchThroughput: 1000, firstRecord: 4000}},
	}}
	var p page
	p.results(measured)
	p.targets([]goal{
		target{"Produce throughput at least Kafka's", produceThroughput, true, atLeastKafka}.in(),
		target{"Fetch throughput at least Kafka's", fetchThroughput, true, atLeastKafka}.in("Case", "Other"),
		target{"Exec to first acknowledged record under 300 ms", firstRecord, false, atMost(300)}.in(),
		target{"Idle resident memory under 40 MiB", idleMemory, false, atMost(40)}.in(),
	}, []table{measured})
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

func TestTurnsAlternateAndWarmUpsAreDiscarded(t *testing.T) {
	s := session{options: &options{rounds: 2}, progress: io.Discard}
	var turns []rig.Kind
	err := s.interleave("Case", allBrokers, 1, func(kind rig.Kind) (figures, error) {
		turns = append(turns, kind)
		return figures{firstRecord: float64(len(turns))}, nil
	})
	if want := []rig.Kind{rig.Millrace, rig.Kafka, rig.Kafka, rig.Millrace, rig.Millrace, rig.Kafka}; err != nil || !slices.Equal(turns, want) {
		t.Fatalf("the turns were %v: %v", turns, err)
	}
	want := map[rig.Kind][]figures{
		rig.Millrace: {{firstRecord: 4}, {firstRecord: 5}},
		rig.Kafka:    {{firstRecord: 3}, {firstRecord: 6}},
	}
	if diff := cmp.Diff(want, s.tables[0].rounds); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestOnlyAPeerMayDropOut(t *testing.T) {
	for _, failing := range allBrokers {
		s := session{options: &options{rounds: 3}, progress: io.Discard}
		err := s.interleave("Case", allBrokers, 0, func(kind rig.Kind) (figures, error) {
			if kind == failing {
				return nil, errors.New("the cause\nand its output")
			}
			return figures{}, nil
		})
		if (err != nil) != (failing == rig.Millrace) {
			t.Fatalf("%s failed, and the run gave %v", failing, err)
		}
		if err == nil && (s.tables[0].stopped[failing] != "the cause" || len(s.tables[0].rounds[rig.Millrace]) != 3) {
			t.Errorf("got %+v", s.tables[0])
		}
	}
}
