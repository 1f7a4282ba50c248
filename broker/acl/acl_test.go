package acl

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"millrace/broker/auth"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomName(r *rand.Rand) (name string) {
	for range 1 + r.IntN(3) {
		name += pick(r, "a", "b")
	}
	return name
}

func randomEntry(r *rand.Rand) Entry {
	return Entry{
		Kind: pick(r, Topic, Topic, Group), Pattern: pick(r, Literal, Prefixed), Name: pick(r, randomName(r), randomName(r), randomName(r), Wildcard),
		Principal: pick(r, "User:a", "User:b", Everyone), Host: pick(r, Wildcard, "192.0.2.1", "192.0.2.0/24", "0:0:0:0:0:0:0:1"),
		Operation: pick(r, All, Read, Write, Describe, AlterConfigs, DescribeConfigs), Permission: pick(r, Allow, Allow, Deny),
	}
}

var hostsOf = map[string][]string{
	"192.0.2.1": {Wildcard, "192.0.2.1", "192.0.2.0/24"}, "192.0.2.2": {Wildcard, "192.0.2.0/24"}, "::1": {Wildcard, "0:0:0:0:0:0:0:1"}, "": {Wildcard},
}

var impliedBy = map[Operation][]Operation{Describe: {Read, Write, Delete, Alter}, DescribeConfigs: {AlterConfigs}}

// scan is the model, read straight off the entries.
func scan(entries []Entry, open bool, who auth.Identity, operation Operation, kind Kind, name string) bool {
	covered, allowed := false, false
	for _, e := range entries {
		if e.Kind != kind || !e.covers(name) {
			continue
		}
		covered = true
		if e.Principal != who.Principal && e.Principal != Everyone || !slices.Contains(hostsOf[who.Host], e.Host) {
			continue
		}
		named := e.Operation == All || e.Operation == operation
		if e.Permission == Deny && named {
			return false
		}
		allowed = allowed || e.Permission == Allow && (named || slices.Contains(impliedBy[operation], e.Operation))
	}
	return allowed || open && !covered
}

func TestIndexAgreesWithAScan(t *testing.T) {
	var names []string // each that an entry can have, and one below each
	for name := range strings.FieldsSeq("* a b aa ab ba bb aaa aab aba abb baa bab bba bbb") {
		names = append(names, name, name+"z")
	}
	hosts := slices.Sorted(maps.Keys(hostsOf))
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 0))
		var entries []Entry
		for range r.IntN(16) {
			entries = append(entries, randomEntry(r))
		}
		open, who := r.IntN(2) == 0, auth.Identity{Principal: "User:a", Host: pick(r, hosts...)}
		x, writes := NewIndex(new(Set).With(entries), Policy{[]auth.Principal{"User:b"}, open}), false
		for _, name := range names {
			for o := Read; o <= TwoPhaseCommit; o++ {
				if got := x.Operations(who, Topic, name).Has(o); got != scan(entries, open, who, o, Topic, name) {
					t.Fatalf("seed %d: %s on %s is %t for %v under %v", seed, o, name, got, who, entries)
				}
				if !x.Operations(auth.Identity{Principal: "User:b"}, Topic, name).Has(o) {
					t.Fatalf("seed %d: a super user is denied", seed)
				}
			}
			writes = writes || scan(entries, open, who, Write, Topic, name) || scan(entries, open, who, Write, Topic, "z")
		}
		if x.WritesSomeTopic(who) != writes {
			t.Fatalf("seed %d: writing to some topic should be %t for %v under %v", seed, writes, who, entries)
		}
	}
}

func TestSetFollowsItsChangesAndLeavesOlderOnesAlone(t *testing.T) {
	r, model := rand.New(rand.NewPCG(1, 0)), map[Entry]bool{}
	var set *Set
	for range 300 {
		old, before := set, slices.Collect(set.All())
		some := []Entry{randomEntry(r), randomEntry(r)}
		some = append(some, some[0])
		if len(before) > 0 {
			some = append(some, pick(r, before...))
		}
		add := r.IntN(3) > 0
		for _, e := range some {
			delete(model, e)
			if add {
				model[e] = true
			}
		}
		set = old.Without(some)
		if add {
			set = old.With(some)
		}
		want := slices.SortedFunc(maps.Keys(model), func(a, b Entry) int { return compare(&a, &b) })
		if !slices.Equal(slices.Collect(set.All()), want) || !slices.Equal(slices.Collect(old.All()), before) {
			t.Fatalf("after add=%t of %v", add, some)
		}
	}
}

const stored = `[{"kind":2,"pattern":4,"name":"a","principal":"User:a","host":"*","operation":3,"permission":2}]`

func TestStoredFormAndWhatIsRefused(t *testing.T) {
	var set Set
	if err := json.Unmarshal([]byte(stored), &set); err != nil || *set.entries[0] != (Entry{Topic, Prefixed, "a", "User:a", Wildcard, Read, Deny}) {
		t.Fatal(err, slices.Collect(set.All()))
	}
	for from, to := range map[string]string{
		`"kind":2`: `"kind":8`, `"pattern":4`: `"pattern":2`, `"a"`: `""`, `User:a`: `a`, `"*"`: `"1/2"`, `:3`: `:1`, `"permission":2`: `"permission":1`,
		`:2,`: `:4,`, `User:`: "User:" + strings.Repeat("x", MaxTextBytes),
	} {
		if json.Unmarshal([]byte(strings.Replace(stored, from, to, 1)), new(Set)) == nil {
			t.Errorf("%.20s is accepted", to)
		}
	}
	if (Entry{Topic, Literal, "\xff", "User:a", Wildcard, Read, Deny}).Check() == nil {
		t.Error("a name that JSON would change is accepted")
	}
}

func FuzzSet(f *testing.F) {
	f.Add([]byte(stored))
	f.Fuzz(func(t *testing.T, data []byte) {
		var set, again Set
		if json.Unmarshal(data, &set) != nil {
			return
		}
		NewIndex(&set, Policy{}).Operations(auth.Identity{Principal: "User:a", Host: "::1"}, Topic, "a")
		data, _ = json.Marshal(&set)
		if err := json.Unmarshal(data, &again); err != nil || !slices.Equal(slices.Collect(set.All()), slices.Collect(again.All())) {
			t.Fatal(err, string(data))
		}
	})
}

func crowded() (*Index, auth.Identity) {
	var entries []Entry
	for i := range 2500 {
		user := auth.Principal(fmt.Sprint("User:", i))
		entries = append(entries,
			Entry{Topic, Literal, fmt.Sprint("team-", i, ".orders"), user, "192.0.2.1", Write, Allow},
			Entry{Topic, Prefixed, fmt.Sprint("team-", i), user, "192.0.2.0/24", Read, Allow},
			Entry{Topic, Literal, Wildcard, user, Wildcard, Describe, Allow},
			Entry{Topic, Prefixed, "team-", user, Wildcard, Delete, Deny})
	}
	return NewIndex(new(Set).With(entries), Policy{}), auth.Identity{Principal: "User:1234", Host: "192.0.2.1"}
}

func BenchmarkDecisionAmong10000(b *testing.B) {
	x, who := crowded()
	b.ReportAllocs()
	for b.Loop() {
		if !x.Operations(who, Topic, "team-1234.orders").Has(Write) {
			b.Fatal("denied")
		}
	}
}
