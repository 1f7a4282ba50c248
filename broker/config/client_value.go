package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// isLibrdkafkaText reports whether only librdkafka has the setting, and its value may hold a backslash.
// The programs that read such files, as kcat does, have no escapes and continue no line.
func isLibrdkafkaText(name string) bool {
	return slices.Contains([]string{
		"sasl.username", "sasl.password", "sasl.oauthbearer.client.id", "sasl.oauthbearer.client.secret",
		"ssl.ca.location", "ssl.certificate.location", "ssl.key.location",
	}, name)
}

// javaEscaped matches a value in which every backslash is one that Java writes when it stores printable text.
var javaEscaped = regexp.MustCompile(`^(?:[^\\]|\\[\\#!:= ]|\\u[[:xdigit:]]{4})*$`)

// clientValue reads a value in the syntax of the client that has the setting.
func clientValue(p property) (string, error) {
	switch {
	case p.name == "sasl.jaas.config", p.name == "sasl.oauthbearer.client.credentials.client.secret":
		value, err := p.value()
		return value, cmp.Or(err, p.checkVisible())
	case !isLibrdkafkaText(p.name):
		value, err := p.value()
		return value, cmp.Or(err, p.checkAsMeant())
	case strings.Contains(p.raw, `\`) && javaEscaped.MatchString(p.raw):
		return "", p.errorf("is ambiguous: its backslashes are escapes in a Java file, and part of the value in a librdkafka one; " +
			"write it without escapes, or give it by a flag or in sasl.jaas.config")
	}
	return p.raw, cmp.Or(p.checkDecoded(), p.checkVisible())
}
