//go:build linux

package cluster

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"millrace/test/rig"
)

// patience bounds every wait for something that must happen.
const patience = 90 * time.Second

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

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until check returns nil.
func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(25 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if t.Failed() || time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s: %v", what, err)
		}
	}
}

func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}
