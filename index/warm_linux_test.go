package index

import (
	"errors"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLockedMemoryStaysWithinTheBudgetAndComesBack(t *testing.T) {
	const total = 4 * firstFileSize
	budget := &LockBudget{Refused: func(err error) { t.Errorf("locking failed: %v", err) }}
	budget.Add(total)
	dir := t.TempDir()
	first, second := open(t, filepath.Join(dir, "first"), testSalt), open(t, filepath.Join(dir, "second"), testSalt)
	for i, step := range []struct {
		do    func()
		pages int64
	}{
		{func() { check(first.Warm(1, budget)) }, 2},
		{func() { check(second.Warm(4*slotsPerPage, budget)) }, 2},
		{func() { fill(first, sequence(slotsPerPage+1)) }, 0}, // it is mapped anew
		{func() { check(first.Warm(1, budget)) }, 4},
		{first.UnlockPages, 0},
		{func() { check(errors.Join(first.Warm(1, budget), first.Close())) }, 0},
	} {
		step.do()
		if total-budget.left.Load() != step.pages*firstFileSize {
			t.Fatalf("after step %d, %d bytes are locked and not %d pages", i, total-budget.left.Load(), step.pages)
		}
	}
}

func TestRefusedLockIsReportedOnce(t *testing.T) {
	// Root is exempt from the limit, so this thread gives that up. It ends with the test.
	runtime.LockOSThread()
	header, capabilities := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	check(unix.Capget(&header, &capabilities[0]))
	capabilities[0].Effective &^= 1 << unix.CAP_IPC_LOCK
	check(unix.Capset(&header, &capabilities[0]))
	var limit unix.Rlimit
	check(unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	check(unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Max: limit.Max}))
	defer func() { check(unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)) }()

	var refusals []error
	budget := &LockBudget{Refused: func(err error) { refusals = append(refusals, err) }}
	x := open(t, filepath.Join(t.TempDir(), "segment"), testSalt)
	for _, e := range sequence(3) {
		budget.Add(1 << 20)
		check(errors.Join(x.Warm(100, budget), x.Append(e)))
	}
	if len(refusals) != 1 || !errors.Is(refusals[0], unix.EPERM) || x.Len() != 3 {
		t.Fatalf("the index has %d entries, after the refusals %v", x.Len(), refusals)
	}
}
