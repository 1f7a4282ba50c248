package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Inputs holds what a broker is configured from, weakest first.
type Inputs struct {
	File        string       // a .properties file; empty for none
	Environment []string     // as from os.Environ; MILLRACE_ variables beat KAFKA_ ones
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
// which the user should be shown. An error is one line: the origin, the cause and the cure.
func Load(inputs Inputs) (b Broker, ignored []string, err error) {
	file, err := readFile(inputs.File)
	if err != nil {
		return Broker{}, nil, err
	}
	kafka, passedVariables, err := readKafkaEnvironment(inputs.Environment)
	if err != nil {
		return Broker{}, nil, err
	}
	file, passed := passOver(file)
	for _, a := range passed {
		ignored = append(ignored, a.Name)
	}
	for _, a := range passedVariables {
		ignored = append(ignored, a.Origin)
	}
	own, err := readOwnEnvironment(inputs.Environment)
	if err != nil {
		return Broker{}, nil, err
	}
	set, err := readSet(inputs.Set)
	if err != nil {
		return Broker{}, nil, err
	}
	b = Default()
	for _, layer := range [][]Assignment{file, kafka, own, set, inputs.Flags} {
		for _, a := range weakestFirst(layer) {
			if err := b.Set(a.Name, a.Value); err != nil {
				return Broker{}, nil, fmt.Errorf("%s: %w", a.Origin, err)
			}
		}
	}
	return b, ignored, cmp.Or(b.Check(), b.checkPeersAsSafe(append(passed, passedVariables...)))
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

func readSet(arguments []string) ([]Assignment, error) {
	var layer []Assignment
	for _, argument := range arguments {
		name, value, ok := strings.Cut(argument, "=")
		if !ok {
			return nil, fmt.Errorf("--set: %q has no value; write NAME=VALUE", argument)
		}
		layer = append(layer, Assignment{Name: strings.TrimSpace(name), Value: value, Origin: "--set"})
	}
	return layer, nil
}
