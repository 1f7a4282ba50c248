package prune

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"millrace/broker/metadata"
)

var monday = time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)

func series(step time.Duration, topics ...[]Topic) (all []Generation) {
	for i := range topics {
		all = append(all, Generation{int64(i + 1), monday.Add(time.Duration(i) * step), true, topics[i]})
	}
	return all
}

func expectKept(t *testing.T, p Policy, all []Generation, want map[int64]string) {
	t.Helper()
	got := map[int64]string{}
	for _, d := range p.Decide(all) {
		if d.Keep() {
			got[d.Number] = strings.Join(d.Reasons, ", ")
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%+v:\n%s", p, diff)
	}
}

func TestDaysAndWeeksKeepTheirLastGeneration(t *testing.T) {
	all := series(12*time.Hour, make([][]Topic, 32)...) // to the second generation of the third Tuesday
	expectKept(t, Policy{Last: 2, Daily: 2, Weekly: 9}, all,
		map[int64]string{14: "weekly", 28: "weekly", 30: "daily", 31: "last", 32: "last, daily, weekly"})
	expectKept(t, Policy{}, all, map[int64]string{32: "last"})
	all[31].Began = monday.AddDate(-30, 0, 0) // a clock that was reset
	expectKept(t, Policy{Daily: 2}, all, map[int64]string{31: "daily", 32: "last, daily"})
}

func TestInconsistentGenerationsDisplaceNone(t *testing.T) {
	all := series(time.Hour, make([][]Topic, 4)...)
	all[2].Consistent, all[3].Consistent = false, false
	expectKept(t, Policy{Last: 1, Daily: 1}, all, map[int64]string{2: "last, daily", 4: "newest"})
}

func TestLastCopiesStayUntilForgotten(t *testing.T) {
	full, emptied := Topic{"orders", metadata.TopicID{1}, true}, Topic{"orders", metadata.TopicID{1}, false}
	namesake, other := Topic{"orders", metadata.TopicID{2}, true}, Topic{"other", metadata.TopicID{3}, true}
	all := series(time.Hour, []Topic{full}, []Topic{full}, []Topic{emptied}, []Topic{emptied},
		[]Topic{namesake, other}, []Topic{namesake}, []Topic{namesake})
	expectKept(t, Policy{}, all,
		map[int64]string{2: "the last records of orders", 4: "the last copy of orders", 5: "the last copy of other", 7: "last"})
	expectKept(t, Policy{Forget: []string{"ord*", "othe"}}, all, map[int64]string{5: "the last copy of other", 7: "last"})
	expectKept(t, Policy{}, all[:4], map[int64]string{2: "the last records of orders", 4: "last"})
}

// Prunes come between the runs, and may be interrupted.
func TestNoHistoryLosesATopic(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		var all []Generation
		lastSeen := map[Topic]int64{}
		for number := int64(1); number < 40; number++ {
			g := Generation{Number: number, Began: monday.Add(time.Duration(random.IntN(900)) * time.Hour), Consistent: random.IntN(5) > 0}
			for id := range byte(8) {
				if topic := (Topic{"same", metadata.TopicID{id}, random.IntN(2) == 0}); random.IntN(4) == 0 {
					g.Topics = append(g.Topics, topic)
					if topic.HasRecords {
						lastSeen[topic] = number
					}
				}
			}
			decisions := Policy{Last: random.IntN(3), Daily: random.IntN(3), Weekly: random.IntN(3)}.Decide(append(all, g))
			all = nil
			for _, d := range decisions {
				if d.Keep() || random.IntN(4) == 0 {
					all = append(all, d.Generation)
				}
			}
			for topic, last := range lastSeen {
				if !slices.ContainsFunc(all, func(g Generation) bool { return g.Number == last }) {
					t.Fatalf("seed %d: generation %d has gone, with the last records of %v", seed, last, topic)
				}
			}
		}
	}
}
