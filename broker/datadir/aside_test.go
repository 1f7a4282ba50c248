package datadir

import (
	"os"
	"path/filepath"
	"testing"
)

func TestASetAsideSetIsKeptWholeAndBeginsAgain(t *testing.T) {
	paths := []string{t.TempDir(), t.TempDir()}
	reopen := func(paths ...string) *Set {
		s, err := OpenSet(paths, 1)
		must(t, err)
		for _, d := range s.All() {
			must(t, d.Close(true))
		}
		return s
	}
	old := reopen(paths...)
	must(t, old.Join("cluster"))
	name, err := old.ScheduleSetAside()
	must(t, err)
	aside := []string{filepath.Join(paths[0], name), filepath.Join(paths[1], name)}
	// An earlier start got this far.
	must(t, os.Mkdir(aside[1], 0o700))
	must(t, os.Rename(filepath.Join(paths[1], statusFile), filepath.Join(aside[1], statusFile)))

	if s := reopen(paths...); s.Directory == old.Directory || s.Cluster != "" || s.More[0].Home != s.Directory {
		t.Errorf("%+v follows %+v", s.Identity, old.Identity)
	}
	if s := reopen(aside...); s.Directory != old.Directory || s.Cluster != "cluster" || s.More[0].LastStop != Clean {
		t.Errorf("%+v was kept of %+v", s.Identity, old.Identity)
	}
}
