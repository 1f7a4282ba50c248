package config

import (
	"maps"
	"slices"
	"strings"
)

// Source says where a setting's value comes from. The numbers are Kafka's on the wire.
type Source int8

// The sources of a topic's settings, strongest first.
const (
	SourceTopic   Source = 1 // the topic overrides it
	SourceBroker  Source = 4 // the broker was started with it
	SourceDefault Source = 5
)

// Entry is one setting as clients see it.
type Entry struct {
	Name   string
	Value  string
	Source Source
}

// With returns t changed by overrides, which have topic-level names. The error is written for the
// client that sent them.
func (t Topic) With(overrides map[string]string) (Topic, error) {
	b := Broker{Topic: t}
	// In order, so that the same request always gets the same error.
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		i := slices.IndexFunc(settings, func(s setting) bool { return s.topicName == name })
		if name == "" || i < 0 {
			return t, unknownTopicSetting(name)
		}
		if err := settings[i].override(&b, overrides[name]); err != nil {
			return t, err
		}
	}
	return b.Topic, nil
}

func (s *setting) override(b *Broker, value string) error {
	return s.topicValue.or(s.value).assign(b, s.topicName, value)
}

// DescribeTopic lists, by name, every setting of a topic with the given overrides. An override that
// With would refuse is left out of account.
func (b Broker) DescribeTopic(overrides map[string]string) []Entry {
	var entries []Entry
	for _, s := range settings {
		if s.topicName == "" {
			continue
		}
		source := SourceDefault
		if value, ok := overrides[s.topicName]; ok && s.override(&b, value) == nil {
			source = SourceTopic
		} else if slices.Contains(b.given, s.name) || s.value.format(&b) != s.initial {
			source = SourceBroker
		}
		entries = append(entries, Entry{Name: s.topicName, Value: s.value.format(&b), Source: source})
	}
	slices.SortFunc(entries, func(x, y Entry) int { return strings.Compare(x.Name, y.Name) })
	return entries
}
