package host

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestCPUTimeReadsTheProcessClock(t *testing.T) {
	var before, after unix.Timespec
	beforeErr := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &before)
	got, err := Self().CPUTime()
	if err := errors.Join(beforeErr, err, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &after)); err != nil {
		t.Fatal(err)
	}
	if int64(got) < before.Nano() || int64(got) > after.Nano() {
		t.Errorf("got %d ns between readings of %d and %d", got, before.Nano(), after.Nano())
	}
}

func TestHoldsDeleted(t *testing.T) {
	dir := t.TempDir()
	f, err := os.Create(filepath.Join(dir, "0.log"))
	if err != nil {
		t.Fatal(err)
	}
	expect := func(state string, stepErr error, want bool) {
		if got, err := Self().HoldsDeleted(dir); stepErr != nil || err != nil || got != want {
			t.Errorf("%s: got %t, %v", state, got, errors.Join(stepErr, err))
		}
	}
	expect("open", nil, false)
	expect("unlinked", os.Remove(f.Name()), true)
	expect("closed", f.Close(), false)
}
