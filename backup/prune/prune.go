// Package prune decides which generations of a backup are kept. It has no I/O or clock: it counts
// generations, not their age, so backups that stop for a while lose none.
package prune

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"millrace/broker/metadata"
)

// Generation is what one run of a backup left.
type Generation struct {
	Number int64
	Began  time.Time
	// Consistent is false if the generation may hold part of a transaction.
	Consistent bool
	Topics     []Topic
}

// Topic is a topic as one generation has it.
type Topic struct {
	Name       string
	ID         metadata.TopicID
	HasRecords bool
}

// Policy says how many consistent generations are kept: the latest ones, and the last one of each of
// the latest days and weeks that have any. Days and weeks are those of UTC.
type Policy struct {
	Last, Daily, Weekly int
	// Forget has patterns, in path.Match's syntax, for the topics whose last copies may go.
	Forget []string
}

// DefaultPolicy reaches back about a month if a backup is taken at least daily.
func DefaultPolicy() Policy { return Policy{Last: 3, Daily: 7, Weekly: 4} }

// LastCopy is the newest generation that has something which the cluster has since lost.
type LastCopy struct {
	Topic      string
	Generation int64
	// OfRecords is set if later generations have the topic too, but with no records.
	OfRecords bool
}

func (c LastCopy) String() string {
	if c.OfRecords {
		return "the last records of " + c.Topic
	}
	return "the last copy of " + c.Topic
}

// Matches reports whether a pattern of Policy.Forget covers the topic. A malformed one covers none.
func (c LastCopy) Matches(pattern string) bool {
	matched, _ := path.Match(pattern, c.Topic)
	return matched
}

// LastCopies lists, newest first, the topics that the newest generation lacks or has no records of.
// Topics are told apart by id, so a new one of the same name does not stand in for one that was deleted. The generations
// are in order, oldest first.
func LastCopies(generations []Generation) (copies []LastCopy) {
	seen, seenRecords := map[metadata.TopicID]bool{}, map[metadata.TopicID]bool{}
	for i, g := range slices.Backward(generations) {
		for _, t := range g.Topics {
			if i < len(generations)-1 && (!seen[t.ID] || t.HasRecords && !seenRecords[t.ID]) {
				copies = append(copies, LastCopy{Topic: t.Name, Generation: g.Number, OfRecords: seen[t.ID]})
			}
			seen[t.ID], seenRecords[t.ID] = true, seenRecords[t.ID] || t.HasRecords
		}
	}
	return copies
}

// Decision is what becomes of one generation.
type Decision struct {
	Generation
	Reasons   []string   // why it is kept
	Forgotten []LastCopy // what it has that the policy lets go
}

// Keep reports whether the generation stays.
func (d Decision) Keep() bool { return len(d.Reasons) > 0 }

// Decide returns a decision for each of the generations, which are in order, oldest first. Whatever
// the policy, it keeps the newest and the newest consistent one.
func (p Policy) Decide(generations []Generation) []Decision {
	reasons, forgotten := map[int64][]string{}, map[int64][]LastCopy{}
	for _, r := range p.rules() {
		for _, number := range r.pick(generations) {
			reasons[number] = append(reasons[number], r.name)
		}
	}
	if n := len(generations); n > 0 && !generations[n-1].Consistent {
		reasons[generations[n-1].Number] = []string{"newest"}
	}
	for _, c := range LastCopies(generations) {
		if slices.ContainsFunc(p.Forget, c.Matches) {
			forgotten[c.Generation] = append(forgotten[c.Generation], c)
		} else {
			reasons[c.Generation] = append(reasons[c.Generation], c.String())
		}
	}
	decisions := make([]Decision, len(generations))
	for i, g := range generations {
		decisions[i] = Decision{Generation: g, Reasons: reasons[g.Number], Forgotten: forgotten[g.Number]}
	}
	return decisions
}

func (p Policy) String() string {
	text := "the last generation"
	if p.Last > 1 {
		text = fmt.Sprintf("the last %d generations", p.Last)
	}
	text += fmt.Sprintf(", %d daily and %d weekly ones, and the last copy of each topic that has been deleted or emptied",
		p.Daily, p.Weekly)
	if len(p.Forget) > 0 {
		text += ", except " + strings.Join(p.Forget, ", ")
	}
	return text
}

// rule keeps the newest consistent generation of each of the latest periods.
type rule struct {
	name    string
	periods int
	period  func(Generation) int64
}

func (p Policy) rules() []rule {
	// Truncate counts from the zero time, which is midnight in UTC on a Monday.
	every := func(length time.Duration) func(Generation) int64 {
		return func(g Generation) int64 { return g.Began.Truncate(length).Unix() }
	}
	return []rule{
		{"last", max(p.Last, 1), func(g Generation) int64 { return g.Number }},
		{"daily", p.Daily, every(24 * time.Hour)},
		{"weekly", p.Weekly, every(7 * 24 * time.Hour)},
	}
}

func (r rule) pick(generations []Generation) (numbers []int64) {
	taken := map[int64]bool{}
	for _, g := range slices.Backward(generations) {
		if period := r.period(g); g.Consistent && !taken[period] && len(taken) < r.periods {
			taken[period], numbers = true, append(numbers, g.Number)
		}
	}
	return numbers
}
