package main

import (
	"regexp"
	"testing"

	"millrace/test/rig"
)

// hostWarning depends on the machine that runs the tests, so scripts do not count it.
var hostWarning = regexp.MustCompile(`(?m)^\{"level":"warn","findings":.*\n`)

func TestHostCommands(t *testing.T) { runScripts(t, "testdata/host", rig.Millrace) }
