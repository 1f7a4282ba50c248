package config

import (
	_ "embed"
	"slices"
	"strings"
	"sync"
)

// Kafka's own settings tell one that Millrace lacks from a misspelt one, and give clients the types
// that they expect.
var (
	//go:embed kafka_broker_settings.txt
	kafkaBrokerText string
	//go:embed kafka_topic_settings.txt
	kafkaTopicText string

	kafkaBrokerSettings = readDefinitions(kafkaBrokerText)
	kafkaTopicSettings  = readDefinitions(kafkaTopicText)
)

// Type is the kind of a setting's value. The numbers are Kafka's on the wire.
type Type int8

// The types that Millrace's own settings have.
const (
	TypeBoolean Type = 1
	TypeString  Type = 2
	TypeInt     Type = 3
	TypeLong    Type = 5
	TypeList    Type = 7

	typePassword Type = 9
)

var typeNames = []string{"", "BOOLEAN", "STRING", "INT", "SHORT", "LONG", "DOUBLE", "LIST", "CLASS", "PASSWORD"}

// A definition is what Kafka says of a setting.
type definition struct {
	kind       Type // 0 if Kafka hides the setting
	initial    string
	hasInitial bool
}

type definitions func() map[string]definition

func readDefinitions(text string) definitions {
	return sync.OnceValue(func() map[string]definition {
		all := map[string]definition{}
		for _, line := range strings.Split(strings.TrimSpace(text), "\n")[1:] {
			line, initial, hasInitial := strings.Cut(line, " =")
			name, kind, _ := strings.Cut(line, " ")
			all[name] = definition{Type(slices.Index(typeNames, kind)), initial, hasInitial}
		}
		return all
	})
}

func listed(list definitions, name string) bool {
	_, ok := list()[name]
	return ok
}
