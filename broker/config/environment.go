package config

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
)

const (
	ownPrefix   = "MILLRACE_"
	kafkaPrefix = "KAFKA_"

	// slipEdits is the most by which a KAFKA_ variable may differ from a setting and count as a
	// misspelling of it. The prefix is shared with other programs, so the net is narrow.
	slipEdits = 2
)

// These tell the client commands where to connect, and as whom. A broker ignores them.
const (
	BrokersVariable       = ownPrefix + "BROKERS"
	CommandConfigVariable = ownPrefix + "COMMAND_CONFIG"
	UserVariable          = ownPrefix + "SASL_USER"
	PasswordVariable      = ownPrefix + "SASL_PASSWORD"
)

var clientVariables = []string{BrokersVariable, CommandConfigVariable, UserVariable, PasswordVariable}

var (
	// Kubernetes gives every pod these for each service, such as one named millrace-headless.
	serviceVariable = regexp.MustCompile(`_SERVICE_(HOST|PORT(_.+)?)$|_PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?$`)
	serviceURL      = regexp.MustCompile(`^(tcp|udp|sctp)://`)

	// Kafka's images and scripts read these themselves; they never become settings.
	launcherVariable = regexp.MustCompile(`^KAFKA_((.+_)?OPTS|VERSION|HOME|DEBUG|LOG|DATA|GC_LOG_.+|JMX_.+|(TOOLS_)?LOG4J_.+)$`)
)

// variables yields those with the prefix, as assignments whose origin is the variable's name.
func variables(environment []string, prefix string) iter.Seq[Assignment] {
	return func(yield func(Assignment) bool) {
		for _, entry := range slices.Sorted(slices.Values(environment)) {
			variable, value, _ := strings.Cut(entry, "=")
			rest, ok := strings.CutPrefix(variable, prefix)
			if !ok || injectedByKubernetes(variable, value) {
				continue
			}
			if !yield(Assignment{Name: strings.ReplaceAll(strings.ToLower(rest), "_", "."), Value: value, Origin: variable}) {
				return
			}
		}
	}
}

// injectedByKubernetes looks at the value of NAME_PORT, since MILLRACE_PORT=9093 comes from a
// person who expects it to do something.
func injectedByKubernetes(variable, value string) bool {
	return serviceVariable.MatchString(variable) || strings.HasSuffix(variable, "_PORT") && serviceURL.MatchString(value)
}

func asVariable(prefix string) notation {
	return func(name string) string { return prefix + strings.ToUpper(strings.ReplaceAll(name, ".", "_")) }
}

func readOwnEnvironment(environment []string) ([]Assignment, error) {
	var layer []Assignment
	for a := range variables(environment, ownPrefix) {
		if slices.Contains(clientVariables, a.Origin) || strings.HasPrefix(a.Origin, ownPrefix+"TEST_") {
			continue
		}
		if _, ok := lookup(a.Name); !ok {
			return nil, fmt.Errorf("%s: %w", a.Origin, unknownBrokerSetting(a.Name, asVariable(ownPrefix)))
		}
		layer = append(layer, a)
	}
	return layer, nil
}

func readKafkaEnvironment(environment []string) (layer, passed []Assignment, err error) {
	for a := range variables(environment, kafkaPrefix) {
		_, known := lookup(a.Name)
		switch {
		case known:
			layer = append(layer, a)
		case launcherVariable.MatchString(a.Origin):
		case !doesNotApply(a) && (concernsSecurity(a.Name) || misspelt(a.Name)):
			return nil, nil, fmt.Errorf("%s: %w", a.Origin, unknownBrokerSetting(a.Name, asVariable(kafkaPrefix)))
		default:
			passed = append(passed, a)
		}
	}
	return layer, passed, nil
}

func misspelt(name string) bool {
	_, edits := nearest(name, brokerNames())
	return edits <= slipEdits && !listed(kafkaBrokerSettings, name)
}
