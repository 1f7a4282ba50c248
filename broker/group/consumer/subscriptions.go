package consumer

import (
	"errors"
	"maps"
	"math"
	"regexp"
	"regexp/syntax"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/base"
	"millrace/broker/group/record"
)

// minResolveInterval bounds how often a group matches its regular expressions against all topics.
const minResolveInterval = 10 * time.Second

// subscriptions is the topics that a group's members subscribe to, by name or by regular expression.
type subscriptions struct {
	env        *base.Env
	group      string
	topics     base.Counts[string] // each member that names a topic counts, and each expression that matches it
	regexes    base.Counts[string] // members per expression
	resolved   map[string]*record.Regex
	resolvedAt uint64 // the version of the topics that the expressions were last matched against
}

func (s *subscriptions) count(m *record.Member, delta int) {
	for _, topic := range m.Topics {
		s.topics.Add(topic, delta)
	}
	if m.Regex != "" {
		s.regexes.Add(m.Regex, delta)
	}
}

// topicsOf lists the existing topics that a member subscribes to.
func (s *subscriptions) topicsOf(m *Member) []machine.Topic {
	names := m.Topics
	if resolved := s.resolved[m.Regex]; resolved != nil {
		names = base.SortedSet(slices.Concat(names, resolved.Topics))
	}
	topics := make([]machine.Topic, 0, len(names))
	for _, name := range names {
		if t, exists := s.env.Topics.ByName(name); exists {
			topics = append(topics, t)
		}
	}
	return topics
}

func (s *subscriptions) checkRegex(regex *string) *base.Refusal {
	if base.Text(regex) == "" || s.regexes[*regex] > 0 {
		return nil
	}
	_, err := regexp.Compile(*regex)
	if problem, bad := errors.AsType[*syntax.Error](err); bad {
		return base.Refusef(kerr.InvalidRegularExpression,
			"SubscribedTopicRegex `%s` is not a valid regular expression: %s.", *regex, problem.Code)
	}
	return nil
}

// resolve sets what an expression matches; nil forgets the expression.
func (s *subscriptions) resolve(regex string, resolved *record.Regex) {
	for _, topic := range s.matched(regex) {
		s.topics.Add(topic, -1)
	}
	delete(s.resolved, regex)
	if resolved != nil {
		base.Put(&s.resolved, regex, resolved)
	}
	for _, topic := range s.matched(regex) {
		s.topics.Add(topic, 1)
	}
}

func (s *subscriptions) matched(regex string) []string {
	if resolved := s.resolved[regex]; resolved != nil {
		return resolved.Topics
	}
	return nil
}

func (s *subscriptions) save(regex string, value record.Value) {
	s.env.Write(record.Key{Kind: record.KindRegex, Group: s.group, Name: regex}, value)
}

func (s *subscriptions) dropIfUnused(regex string) {
	if regex != "" && s.regexes[regex] == 0 {
		s.resolve(regex, nil)
		s.save(regex, nil)
	}
}

// age is the time since the expressions were last resolved, if they ever were.
func (s *subscriptions) age() time.Duration {
	for _, resolved := range s.resolved { // they all have the same time
		return s.env.Now.Sub(time.UnixMilli(resolved.Timestamp)).Abs()
	}
	return math.MaxInt64
}

// refresh resolves all expressions again if one is new, if the refresh interval has passed, or if one of them
// matches a new topic. It reports whether it did, and whether any matches other topics than before.
func (s *subscriptions) refresh(age time.Duration) (refreshed, changed bool) {
	if len(s.regexes) == 0 || age <= minResolveInterval {
		return false, false
	}
	due := len(s.resolved) != len(s.regexes) || age > s.env.Config.ConsumerRegexRefresh
	if !due && s.resolvedAt == s.env.Topics.Version {
		return false, false
	}
	s.resolvedAt = s.env.Topics.Version
	found := map[string][]string{}
	for regex := range s.regexes {
		known := s.matched(regex)
		found[regex] = s.match(regex)
		changed = changed || !slices.Equal(found[regex], known)
		due = due || len(base.SortedSet(slices.Concat(known, found[regex]))) > len(known)
	}
	if !due {
		return false, false
	}
	for _, regex := range slices.Sorted(maps.Keys(found)) {
		s.resolve(regex, &record.Regex{Topics: found[regex], Timestamp: s.env.Now.UnixMilli()})
		s.save(regex, s.resolved[regex])
	}
	return true, changed
}

// match lists the topics that the client may see and whose whole names match.
func (s *subscriptions) match(regex string) (names []string) {
	compiled, err := regexp.Compile(regex)
	if err != nil {
		return nil // only a record written by Kafka can hold such an expression
	}
	compiled.Longest()
	for t := range s.env.Topics.All() {
		if compiled.FindString(t.Name) == t.Name && (s.env.Call.MaySee == nil || s.env.Call.MaySee(t.Name)) {
			names = append(names, t.Name)
		}
	}
	slices.Sort(names)
	return names
}
