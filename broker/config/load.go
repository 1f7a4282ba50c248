package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"millrace/broker/config/kafkaconf"
	"millrace/broker/config/properties"
)

// Inputs holds what a broker is configured from, weakest first.
type Inputs struct {
	File        string       // a .properties file; empty for none
	Environment []string     // as from os.Environ; MILLRACE_ variables beat KAFKA_ ones, and MILLRACE_FALLBACK_ ones yield to File
	Set         []string     // the NAME=VALUE arguments of --set
	Flags       []Assignment // flags that stand for one setting each
}

// Assignment gives a value to a broker-level setting.
type Assignment struct {
	Name   string
	Value  string
	Origin string // where the user wrote it, for messages
}

// Load applies the inputs to the defaults. Every value is checked, even one that a stronger input
// replaces. It also returns the names of the file's settings and the KAFKA_ variables that have no effect,
// which the user should be shown. An error is one line, with the origin, the cause and the hint of each problem.
func Load(inputs Inputs) (b Broker, ignored []string, err error) {
	var found Problems
	file, ignoredInFile := splitIgnored(readFile(inputs.File, &found))
	kafka, ignoredVariables := readKafkaEnvironment(inputs.Environment, &found)
	fallback, own := readOwnEnvironment(inputs.Environment, &found)
	set := readSet(inputs.Set, &found)

	b = Default()
	apply(&b, fallback, &found)
	if b.given["log.dirs"] != "" {
		b.FallbackDirs = b.DataDirs()
	}
	for _, layer := range [][]Assignment{file, kafka, own, set, inputs.Flags} {
		apply(&b, layer, &found)
	}
	if len(found) == 0 { // otherwise a refused value would look absent, and be reported a second time
		found.Add(b.followQuorum())
	}
	if len(found) == 0 {
		found.Add(b.Check())
		found.Add(checkSynonyms(file, kafka))
	}
	checkIgnored(&b, slices.Concat(ignoredInFile, ignoredVariables), &found)
	found.Add(checkInert(&b))
	if len(found) > 0 {
		return Broker{}, nil, found
	}
	for _, a := range ignoredInFile {
		ignored = append(ignored, a.Name)
	}
	for _, a := range ignoredVariables {
		ignored = append(ignored, a.Origin)
	}
	return b, ignored, nil
}

func apply(b *Broker, layer []Assignment, found *Problems) {
	for _, a := range weakestFirst(layer) {
		found.addFor(a, cmp.Or(b.Set(a.Name, a.Value), CheckUnquoted(a)))
	}
}

var inQuotes = regexp.MustCompile(`(?s)^(".*"|'.*'|“.*”|‘.*’)$`)

// CheckUnquoted refuses a value in quotes, since neither a .properties file nor Docker's --env-file removes them.
func CheckUnquoted(a Assignment) error {
	if inQuotes.MatchString(strings.TrimSpace(a.Value)) {
		return fmt.Errorf("the quotes would become part of the value of %s; remove them", a.Name)
	}
	return nil
}

// checkSynonyms refuses a KAFKA_ variable that sets the retention or the data directories under a weaker name than the
// file does. Kafka would take the file's value and Millrace the variable's, which could delete records or move them.
func checkSynonyms(file, kafka []Assignment) error {
	here, inKafka := Default(), Default()
	var reported Problems // Load has reported them
	apply(&here, file, &reported)
	apply(&here, kafka, &reported)
	apply(&inKafka, slices.Concat(file, kafka), &reported)
	const conflict = "the settings file and a KAFKA_ variable give %s under different names; Kafka would take the file's, %s; " +
		"remove one of them"
	kept, keptInKafka := here.Topic.RetentionMillis, inKafka.Topic.RetentionMillis
	switch {
	case kept >= 0 && (keptInKafka < 0 || kept < keptInKafka):
		return fmt.Errorf(conflict, "log.retention.ms, .minutes or .hours", "which keeps records longer")
	case !slices.Equal(here.DataDirs(), inKafka.DataDirs()):
		return fmt.Errorf(conflict, "log.dirs or log.dir", "which names other directories")
	}
	return nil
}

// weakestFirst orders one source so that log.retention.ms beats log.retention.hours wherever each
// was written, while the last of two equal names still wins.
func weakestFirst(layer []Assignment) []Assignment {
	return slices.SortedStableFunc(slices.Values(layer), func(x, y Assignment) int {
		first, _ := lookup(x.Name)
		second, _ := lookup(y.Name)
		return cmp.Compare(second.rank, first.rank)
	})
}

func readSet(arguments []string, found *Problems) (layer []Assignment) {
	for _, argument := range arguments {
		name, value, ok := strings.Cut(argument, "=")
		if !ok {
			found.Add(fmt.Errorf("--set: %q has no value; write NAME=VALUE", argument))
			continue
		}
		layer = append(layer, Assignment{Name: strings.TrimSpace(name), Value: value, Origin: "--set"})
	}
	return layer
}

// IsBrokerOrClientSetting reports whether a broker or a client has a setting of that name.
func IsBrokerOrClientSetting(name string) bool {
	return IsSetting(name) || slices.Contains(kafkaconf.ClientNames, name)
}

// readFile reads a broker's settings file.
func readFile(path string, found *Problems) (layer []Assignment) {
	if path == "" {
		return nil
	}
	all, err := properties.Reader{IsSetting: IsBrokerOrClientSetting}.ReadFile(path)
	if _, unread := errors.AsType[*os.PathError](err); unread {
		err = fmt.Errorf("cannot read the settings file: %w; check the path given to --config", err)
	}
	found.Add(err)
	for _, p := range all {
		value, err := p.Value()
		if err == nil && (IsSetting(p.Name) || safeguards[p.Name] != nil) {
			err = p.CheckAsMeant()
		}
		if err != nil {
			found.Add(fmt.Errorf("%s: %w", path, err))
			continue
		}
		layer = append(layer, Assignment{Name: p.Name, Value: value, Origin: path})
	}
	return layer
}
