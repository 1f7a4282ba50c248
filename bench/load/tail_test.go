package load

import (
	"reflect"
	"slices"
	"testing"
	"time"
)

func TestThePlanMatchesWhatIsSent(t *testing.T) {
	const partitions = 5
	w := &Writer{topic: &Topic{Partitions: partitions}}
	for id := range producerID(3) {
		p := &producer{id: id, template: newTemplate(id, 0, Shape{RecordBytes: 10, BatchBytes: 120}), sequences: make([]int32, partitions)}
		for share := range slices.Chunk([]int32{0, 1, 2, 3, 4}, 2) {
			p.requests = append(p.requests, newRequest("t", share, p.template))
		}
		for range id { // an earlier run has left each at another point of its rotation
			if _, err := p.next(); err != nil {
				t.Fatal(err)
			}
		}
		w.producers = append(w.producers, p)
	}
	scheduleOf := w.paced(time.Unix(0, 0), 33, time.Second)
	written, tables := w.plan(scheduleOf)
	for i, p := range w.producers {
		for n := range scheduleOf(i).requests {
			r, err := p.next()
			if err != nil {
				t.Fatal(err)
			}
			for j, partition := range r.partitions {
				if got, want := tables[partition][p.id].dueOf(int32At(r.batches[j], sequenceAt)), scheduleOf(i).due(n); !got.Equal(want) {
					t.Fatalf("request %d of producer %d is planned for %v, and due at %v", n, i, got, want)
				}
			}
		}
	}
	if !reflect.DeepEqual(written, w.written()) {
		t.Errorf("planned %v, wrote %v", written, w.written())
	}
}
