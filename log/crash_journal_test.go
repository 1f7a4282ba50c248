package log

import (
	"fmt"
	"testing"
	"testing/synctest"

	"millrace/internal/vfs/vfstest"
	"millrace/log/journal"
)

// flush lets the journal's background work finish, so that every run makes the same changes.
func (o *owner) flush() error {
	flushed, err := o.l.Flush()
	if err == nil && flushed != o.l.End() {
		err = fmt.Errorf("Flush has reached %+v of %+v", flushed, o.l.End())
	}
	if err == nil {
		o.durable = flushed.Offset
		o.tell()
	}
	synctest.Wait()
	return err
}

// flushes appends and flushes so many batches, one at a time.
func flushes(count int) func(*owner) error {
	return func(o *owner) (err error) {
		for i := 0; i < count && err == nil; i++ {
			if err = o.append(1); err == nil {
				err = o.flush()
			}
		}
		return err
	}
}

func (o *owner) closeLog() error {
	err := o.l.Close()
	o.l = nil
	return err
}

var (
	// Each frame takes a block, so the first of these changes files at once and the second never does.
	wrapping = layout{segmentBytes: 1 << 20, intervalBytes: 1 << 20, journal: journal.Sizes{First: 4 << 10, Max: 8 << 10}}
	roomy    = layout{segmentBytes: 3*plainSize + 10, intervalBytes: 1 << 20, journal: journal.Sizes{First: 16 << 10, Max: 16 << 10}}
)

var flushables = map[string]vfstest.Subject[promise]{
	"grow and overwrite": wrapping.crashable(flushes(7)),
	"roll":               roomy.crashable(flushes(5), appends(2), (*owner).flush),
	"truncate":           roomy.crashable(flushes(3), truncates(1), flushes(1), truncates(3), appends(3), (*owner).sync),
	"delete":             roomy.crashable(flushes(2), deletes(2), flushes(2)),
	"compact":            roomy.crashable(flushes(2), appends(5), (*owner).sync, (*owner).compact),
	"reopen":             roomy.crashable(flushes(2), (*owner).closeLog, (*owner).openLog, truncates(1), appends(2), (*owner).sync),
	"create again":       roomy.crashable(flushes(3), (*owner).closeLog, (*owner).remove, (*owner).openLog, flushes(2)),
}

func TestFlushSurvivesACrashAtEveryChange(t *testing.T) {
	for name, subject := range flushables {
		t.Run(name, func(t *testing.T) { synctest.Test(t, subject.CrashEverywhere) })
	}
}

func TestFlushSurvivesTheFailureOfEveryChange(t *testing.T) {
	for name, subject := range flushables {
		t.Run(name, func(t *testing.T) { synctest.Test(t, subject.FailEverywhere) })
	}
}

func TestCrashPointsShowAMissingSyncOfTheJournal(t *testing.T) {
	for function, name := range map[string]string{
		"(*file).store": "roll", "(*Journal).create": "roll", "(*flusher).renewMarker": "truncate",
		"(*marker).Sync": "grow and overwrite", "(*flusher).leaveJournal": "truncate",
	} {
		t.Run(function, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { flushables[name].MissesSync(t, function) })
		})
	}
}
