package group

import (
	"errors"
	"maps"
	"math"
	"regexp"
	"regexp/syntax"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/group/record"
)

// minMatchInterval bounds how often a group scans all topics.
const minMatchInterval = 10 * time.Second

func (g *consumerGroup) checkRegex(regex *string) *refusal {
	if text(regex) == "" || g.regexes[*regex] > 0 {
		return nil
	}
	_, err := regexp.Compile(*regex)
	if problem, bad := errors.AsType[*syntax.Error](err); bad {
		return refuse(kerr.InvalidRegularExpression, "SubscribedTopicRegex `%s` is not a valid regular expression: %s.", *regex, problem.Code)
	}
	return nil
}

// setMatches replaces what an expression matches; nil forgets the expression.
func (g *consumerGroup) setMatches(regex string, matches *record.Regex) {
	for _, topic := range g.matched(regex) {
		g.subscribed.add(topic, -1)
	}
	delete(g.matches, regex)
	if matches != nil {
		put(&g.matches, regex, matches)
	}
	for _, topic := range g.matched(regex) {
		g.subscribed.add(topic, 1)
	}
}

func (g *consumerGroup) matched(regex string) []string {
	if matches := g.matches[regex]; matches != nil {
		return matches.Topics
	}
	return nil
}

func (s *State) dropUnusedRegex(g *consumerGroup, regex string) {
	if regex != "" && g.regexes[regex] == 0 {
		g.setMatches(regex, nil)
		s.write(g.key(record.KindRegex, regex), nil)
	}
}

// matchAge is the time since a group's expressions were last matched, if they ever were.
func (s *State) matchAge(g *consumerGroup) time.Duration {
	for _, matches := range g.matches { // they all have the same time
		return s.now.Sub(time.UnixMilli(matches.Timestamp)).Abs()
	}
	return math.MaxInt64
}

// refreshMatches matches all of a group's expressions again if one is new, if the last time is
// long ago, or if a topic has appeared that one of them matches.
func (s *State) refreshMatches(g *consumerGroup, age time.Duration) {
	if len(g.regexes) == 0 || age <= minMatchInterval {
		return
	}
	due := len(g.matches) != len(g.regexes) || age > s.config.ConsumerRegexRefresh
	if !due && g.matchedAt == s.topics.version {
		return
	}
	g.matchedAt = s.topics.version
	found, changed := map[string][]string{}, false
	for regex := range g.regexes {
		known := g.matched(regex)
		found[regex] = s.match(regex)
		changed = changed || !slices.Equal(found[regex], known)
		due = due || len(sortedSet(slices.Concat(known, found[regex]))) > len(known)
	}
	if !due {
		return
	}
	for _, regex := range slices.Sorted(maps.Keys(found)) {
		g.setMatches(regex, &record.Regex{Topics: found[regex], Timestamp: s.now.UnixMilli()})
		s.write(g.key(record.KindRegex, regex), g.matches[regex])
	}
	g.hashedAt = 0 // a dropped expression may have taken topics with it
	s.refreshEpoch(g, changed)
}

// match lists the topics whose whole names match.
func (s *State) match(regex string) (names []string) {
	compiled, err := regexp.Compile(regex)
	if err != nil {
		return nil // only a record written by Kafka can hold such an expression
	}
	compiled.Longest()
	for t := range s.topics.All() {
		if compiled.FindString(t.Name) == t.Name && (s.call.MaySee == nil || s.call.MaySee(t.Name)) {
			names = append(names, t.Name)
		}
	}
	slices.Sort(names)
	return names
}
