package group

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
)

// compacted drops a random choice of what a compactor may drop: a record that a later plain one
// supersedes, and a tombstone with nothing left before it. It stops at the first open transaction.
func compacted(random *rand.Rand, log []entry) (kept []entry) {
	end, ended := len(log), map[int64]bool{NoProducer: true}
	for i, e := range slices.Backward(log) {
		if ended[e.ProducerID] = ended[e.ProducerID] || e.Key == nil; !ended[e.ProducerID] {
			end = i
		}
	}
	log, unstable := log[:end], log[end:]
	last, present, zeal := map[string]int{}, map[string]bool{}, random.IntN(4)
	for i, e := range log {
		if e.ProducerID == NoProducer {
			last[string(e.Key)] = i
		}
	}
	for i, e := range log {
		key := string(e.Key)
		if droppable := e.Key != nil && (i < last[key] || e.Value == nil && !present[key]); !droppable || random.IntN(3) >= zeal {
			kept, present[key] = append(kept, e), true
		}
	}
	return append(kept, unstable...)
}

// TestRandomHistories mixes requests with time, markers, changes of topics and failovers.
func TestRandomHistories(t *testing.T) {
	for seed := range uint64(150) {
		h := newHarness(t, smallGroups, func(c *Config) {
			c.InitialRebalanceDelay, c.ConsumerAssignmentInterval = time.Duration(seed%2)*time.Second, time.Duration(seed%5)*time.Second
			c.OffsetsRetention, c.OffsetsRetentionCheckInterval = 2*time.Minute, time.Minute
		})
		g := newGenerator(h, "g", seed)
		for step := range 200 {
			switch n := g.IntN(100); {
			case n < 10:
				h.pass(time.Duration(g.IntN(25_000)) * time.Millisecond)
			case n < 13:
				h.marker(g.producerID, n > 10)
				g.producerID = g.Int64N(2)
			case n < 14:
				h.setTopics(topicList{apples, {pears.Name, [16]byte{3, byte(step)}, 1 + g.Int32N(4)}}, h.known[1])
			case n < 16:
				h.log = compacted(g.Rand, h.log)
				h.reload()
			default:
				h.send(g.request())
			}
			if step%5 == 0 {
				checkAgainstLog(t, h, compacted(g.Rand, h.log))
			}
			if entry := h.groups["g"]; entry != nil && entry.consumer != nil {
				for p, owners := range entry.consumer.owners {
					if owners != 1 {
						t.Fatalf("seed %d, step %d: %v has %d owners", seed, step, p, owners)
					}
				}
			}
		}
		// Once the clients fall silent, all are answered and nothing is left.
		h.marker(0, true)
		h.marker(1, false)
		h.pass(2 * time.Hour)
		groups := len(h.groups) + len(h.load(h.log).groups)
		plain := slices.DeleteFunc(h.log, func(e entry) bool { return e.ProducerID != NoProducer }) // aborted ones get no tombstone
		left := []int{len(h.open), groups, len(h.transactions), len(h.timers) - 1, len(lastValues(t, plain))}
		if slices.Max(left) > 0 {
			t.Fatalf("seed %d: waiters, groups, transactions, timers and records left: %v", seed, left)
		}
	}
}

func checkAgainstLog(t *testing.T, h *harness, log []entry) {
	t.Helper()
	live, loaded, whole := view(h.State, "g"), view(h.load(log), "g"), view(h.load(h.log), "g")
	// A classic group is stored only when it settles, and an empty one may never be.
	if g := h.groups["g"]; g != nil && g.classic != nil && g.classic.phase != stable {
		live = live[:2]
	}
	for i := range live {
		if want := loaded[i].AppendTo(nil); !slices.Equal(live[i].AppendTo(nil), want) || !slices.Equal(whole[i].AppendTo(nil), want) {
			equal(t, loaded[i], live[i])
			equal(t, loaded[i], whole[i])
		}
	}
}

func TestOlderFormatsLoad(t *testing.T) {
	h := newHarness(t)
	oldKey := &kmsg.OffsetCommitKey{Version: 0, Group: "g", Topic: apples.Name}
	oldGroup := &kmsg.GroupMetadataValue{ProtocolType: consumerProtocol, Generation: 5, Protocol: new("range"), Leader: new("m")}
	oldGroup.Members = []kmsg.GroupMetadataValueMember{{MemberID: "m", SessionTimeoutMillis: 9000, Assignment: []byte{1}}}
	for _, r := range []Record{
		{oldKey.AppendTo(nil), (&kmsg.OffsetCommitValue{Offset: 7, Metadata: "note"}).AppendTo(nil)},
		{record.Key{Kind: record.KindClassic, Group: "g"}.Encode(), oldGroup.AppendTo(nil)},
		{record.Key{Kind: record.KindTopics, Group: "other"}.Encode(), []byte{0, 0, 1, 0}},
		{[]byte{0, 11, 0, 1, 's'}, []byte("a share group's")},
	} {
		h.log = append(h.log, entry{Record: r, ProducerID: NoProducer})
	}
	h.reload()
	equal(t, h.fetched(apples, true), kmsg.OffsetFetchResponseTopicPartition{Offset: 7, LeaderEpoch: -1, Metadata: new("note")})
	equal(t, h.synced(&kmsg.JoinGroupResponse{MemberID: "m", Generation: 5}), []byte{1})
	equal(t, h.groups["g"].classic.rebalanceTimeout(), 9*time.Second)
}

func TestDamagedRecordsAreRefused(t *testing.T) {
	h := newHarness(t)
	h.send(commitOf(apples, 1))
	h.stablePair("one", "")
	join := consumerJoin("a")
	join.SubscribedTopicRegex = new(".*")
	h.consume(join)
	s := New(h.config, h.known, [32]byte{})
	for _, e := range slices.DeleteFunc(h.log, func(e entry) bool { return e.Value == nil }) {
		damaged := []Record{{e.Key, slices.Concat([]byte{0, 9}, e.Value[2:])}}
		for n := range e.Key {
			damaged = append(damaged, Record{e.Key[:n], e.Value})
		}
		for n := range e.Value {
			damaged = append(damaged, Record{e.Key, e.Value[:n]})
		}
		for _, r := range damaged {
			if s.Apply(r, NoProducer) == nil {
				t.Fatalf("accepted %x = %x", r.Key, r.Value)
			}
		}
	}
}
