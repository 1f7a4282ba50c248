//go:build linux

package cluster

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"millrace/test/rig"
)

// waitTimeout bounds every wait for something that must happen.
const waitTimeout = rig.Timeout

func TestMain(m *testing.M) {
	rig.IsolateMounts()
	// Scenarios mostly wait, so more of them can run than there are processors.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	if _, err := rig.Binary(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

var must, eventually = rig.Must, rig.Eventually

func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}
