package main

import (
	"io"
	"slices"
	"strings"
	"testing"

	"millrace/bench/harness"
	"millrace/test/rig"
)

func TestFlagsChooseWhatRuns(t *testing.T) {
	o, err := harness.ParseOptions(suites, strings.Fields("cluster -brokers kafka,millrace -phases disk -batch-sizes 4KiB,1MB -set a=b=c"), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(o.Brokers, harness.MillraceAndKafka) || !slices.Equal(o.Phases, []string{"disk"}) ||
		!slices.Equal(o.BatchBytes, []harness.Size{4096, 1e6}) || o.Settings[rig.Millrace]["a"] != "b=c" || o.Settings[rig.Kafka]["a"] != "" {
		t.Errorf("got %+v", o)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"cluster -brokers other":    `"other" is not one of [millrace kafka]`,
		"-cases=":                   `"" is not one of`,
		"-rounds 0":                 "-rounds must be at least 1",
		"cluster -batch-sizes 1GiB": "-batch-sizes must be at most",
		"cluster -bytes 0":          "want a positive size",
		"-kafka-set nothing":        "want NAME=VALUE",
		"cluster -phases fetch":     `"fetch" is not one of [produce disk kill term idle]`,
		"cluster -rate 1":           "flag provided but not defined",
		"txn -producers 1,0":        "want positive numbers",
		"fetch":                     `unexpected argument "fetch"`,
	} {
		if _, err := harness.ParseOptions(suites, strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestOnlyAStandardRunIsSavedUnasked(t *testing.T) {
	for args, want := range map[string]bool{
		"": true, "-cases bulk,small": true, "cache -targets": true, "-rounds 3 -save": true,
		"-brokers millrace": false, "-set a=b": false, "-time 5s": false, "-save=false": false,
	} {
		if o, err := harness.ParseOptions(suites, strings.Fields(args), io.Discard); err != nil || o.Save != want {
			t.Errorf("%q: got %+v and %v, want save=%t", args, o, err, want)
		}
	}
}
