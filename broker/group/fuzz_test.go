package group

import (
	"testing"
	"time"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/offsets"
)

// FuzzLoad puts any record into the log of a group that has been busy. It is refused, or the load ends.
func FuzzLoad(f *testing.F) {
	var logs [][]entry
	for seed := range uint64(4) {
		h := newHarness(f, smallGroups)
		g := newGenerator(h, "g", seed)
		for range 60 {
			h.send(g.request())
		}
		logs = append(logs, h.log)
		kinds := map[byte]bool{}
		for _, e := range h.log {
			if e.Value != nil && !kinds[e.Key[1]] {
				kinds[e.Key[1]] = true
				f.Add(uint8(seed), e.Key, e.Value)
			}
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, key, value []byte) {
		s := New(defaultConfig(), topicList{apples, pears}, [32]byte{})
		for _, e := range logs[int(which)%len(logs)] {
			if err := s.Apply(e.Record, e.ProducerID); err != nil {
				t.Fatal(err)
			}
		}
		if s.Apply(machine.Record{Key: key, Value: value}, offsets.NoProducer) == nil {
			s.Loaded(time.UnixMilli(0))
		}
	})
}
