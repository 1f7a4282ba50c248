package config

import (
	"fmt"
	"slices"
	"strings"

	"millrace/broker/config/kafkaconf"
)

// A notation writes a setting's name as one source spells it, so that a hint can be pasted there.
type notation func(name string) string

func asProperty(name string) string { return name }

// namedLikeFlags has the names that people guess from the flags of serve, as in MILLRACE_DATA_DIR.
var namedLikeFlags = map[string]string{
	"data.dir": "log.dirs", "listen": "listeners", "advertise": "advertised.listeners", "http": "http.listener",
}

func unknownBrokerSetting(name string, spell notation) error {
	for _, s := range settings {
		if s.name != "" && s.topicName != "" && s.topicName == name {
			return fmt.Errorf("%s is a topic's setting; for the whole broker, use %s", name, spell(s.name))
		}
	}
	if hint := kafkaconf.SecurityHint(name); hint != "" {
		return fmt.Errorf("%.100q is a security setting that Millrace lacks: %s", name, hint)
	}
	if kafkaconf.Broker().Has(name) && kafkaconf.ConcernsSecurity(name) {
		return fmt.Errorf("%s is a security setting that Millrace lacks; remove it only if the broker is safe without it", name)
	}
	if kafkaconf.Broker().Has(name) {
		return fmt.Errorf("%s is a Kafka setting that Millrace does not support; remove it", name)
	}
	if strings.HasPrefix(name, listenerPrefix) {
		return fmt.Errorf("%.200q is not a listener's security setting; docs/guide/security.md lists those", name)
	}
	guess, edits := kafkaconf.Nearest(name, brokerNames())
	if meant, ok := namedLikeFlags[name]; ok {
		guess, edits = meant, 0
	}
	if worthSuggesting(guess, edits) {
		return fmt.Errorf("unknown setting %.100q; did you mean %s?", name, spell(guess))
	}
	return fmt.Errorf("unknown setting %.100q; remove it, or find its name in docs/reference/settings.md", name)
}

func unknownTopicSetting(name string) error {
	if kafkaconf.Topic().Has(name) {
		return fmt.Errorf("%s is a Kafka topic setting that Millrace does not support; leave it out", name)
	}
	if found, ok := lookup(name); ok && found.setting.topicName != "" {
		return fmt.Errorf("%s is a broker's setting; for a topic, use %s", name, found.setting.topicName)
	}
	names := topicNames()
	if guess, edits := kafkaconf.Nearest(name, names); worthSuggesting(guess, edits) {
		return fmt.Errorf("unknown topic setting %.100q; did you mean %s?", name, guess)
	}
	return fmt.Errorf("unknown topic setting %.100q; a topic takes %s", name, strings.Join(names, ", "))
}

func brokerNames() []string {
	var names []string
	for _, s := range settings {
		names = append(names, s.names()...)
	}
	return names
}

func topicNames() []string {
	var names []string
	for _, s := range settings {
		if s.topicName != "" {
			names = append(names, s.topicName)
		}
	}
	slices.Sort(names)
	return names
}

func worthSuggesting(guess string, edits int) bool { return edits <= len(guess)/3 }
