package main

import (
	"io"
	"slices"
	"strings"
	"testing"

	"millrace/test/rig"
)

func TestFlagsChooseWhatRuns(t *testing.T) {
	o, err := parseOptions(strings.Fields("single -brokers kafka,millrace -phases fetch -batch-sizes 4KiB,1MB -set a=b=c"), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(o.brokers, allBrokers) || !slices.Equal(o.phases, []phase{phaseFetch}) ||
		!slices.Equal(o.batchBytes, []byteSize{4096, 1e6}) || o.settings[rig.Millrace]["a"] != "b=c" || o.settings[rig.Kafka]["a"] != "" {
		t.Errorf("got %+v", o)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"single -brokers other":    `"other" is not one of [millrace kafka]`,
		"-cases=":                  `"" is not one of`,
		"-rounds 0":                "-rounds must be at least 1",
		"single -batch-sizes 1GiB": "-batch-sizes must be at most",
		"single -bytes 0":          "want a positive size",
		"-kafka-set nothing":       "want NAME=VALUE",
		"cluster -phases fetch":    `"fetch" is not one of [produce disk kill term idle]`,
		"cluster -rate 1":          "flag provided but not defined",
		"txn -producers 1,0":       "want positive numbers",
		"fetch":                    `unexpected argument "fetch"`,
	} {
		if _, err := parseOptions(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
