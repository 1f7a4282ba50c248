package main

import (
	"context"
	"flag"
	"strings"
)

// suite is a set of cases with its own flags, method and targets.
type suite struct {
	name    string
	nodes   int // in each subject; zero if the suite varies it
	phases  []phase
	targets []target
	goals   []goal
	plots   []plot

	fixedShapes bool // its cases set their own sizes
	alone       bool // it has no peers, so its targets are judged on Millrace alone
	races       bool // its report lists every measure on which a peer wins

	configure func(*options, *flag.FlagSet)         // changes defaults and adds flags
	measure   func(context.Context, *session) error // adds a table to the session for each case
	method    func(*page, *options)                 // adds to the report's method
}

// suites lists the default first.
var suites = []*suite{&compareSuite, &durableSuite, &clusterSuite, &cacheSuite, &groupsSuite, &txnSuite, &wideSuite, &stormSuite}

// chooseSuite takes the suite's name, if there is one, off the front of args.
func chooseSuite(args []string) (*suite, []string) {
	for _, s := range suites {
		if len(args) > 0 && args[0] == s.name {
			return s, args[1:]
		}
	}
	return suites[0], args
}

func suiteNames() string {
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	return strings.Join(names, "|")
}
