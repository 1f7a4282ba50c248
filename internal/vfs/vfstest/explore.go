package vfstest

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"millrace/internal/vfs"
)

var depth = flag.Int("crash.depth", 1, "random power cuts at each crash point; above 1, every step of recovery is a crash point too")

// Run is a process, from its start to its crash. P is what it promises about its files.
type Run[P any] struct {
	Dir      string
	PowerCut bool // the page cache has been lost since the promise was made
	Last     bool // nothing will look at what this run leaves

	disk    *disk
	promise *P
}

// Promise says what must hold after any crash from now on.
func (r *Run[P]) Promise(p P) {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	r.disk.point("the next promise")
	r.promise = &p
}

// Failed reports whether a change has been made to fail in this run.
func (r *Run[P]) Failed() bool {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	return r.disk.failed != ""
}

// Subject is storage under test. Both functions close all that they open.
type Subject[P any] struct {
	// Work starts on an empty directory, with the zero promise. It may end early once a change has failed.
	Work func(*Run[P]) error
	// Recover returns an error if the promise is broken. Unless the run is the last, it goes on to write.
	Recover func(*Run[P], P) error
	// Hollow names a file that only holds space, and is left empty.
	Hollow string
}

// point is a moment at which a process may die or the power may go.
type point[P any] struct {
	state   *state
	promise *P
	history string
}

type outcome[P any] struct {
	files          uint64
	promise        *P
	powerCut, last bool
}

type explorer[P any] struct {
	Subject[P]
	parent string
	seed   uint64
	tried  map[outcome[P]]bool
}

func (s Subject[P]) explorer(t *testing.T) *explorer[P] {
	parent, err := os.MkdirTemp("/dev/shm", "millrace-crash-") //nolint:usetesting // there a library's own syncs cost nothing
	if err != nil {
		parent = t.TempDir()
	}
	t.Cleanup(func() { _ = os.RemoveAll(parent) })
	return &explorer[P]{Subject: s, parent: parent, seed: 1, tried: map[outcome[P]]bool{}}
}

// execute runs a process and returns the point at which it ends. With all, every earlier point comes first.
func (e *explorer[P]) execute(d *disk, from point[P], r *Run[P], all bool, process func(*Run[P]) error) (points []point[P], err error) {
	d.hollow, r.disk, r.promise = e.Hollow, d, from.promise
	add := func(s *state, before string) {
		if d.skipSync == "" || d.skipped {
			points = append(points, point[P]{s, r.promise, fmt.Sprintf("%sbefore %s (change %d): ", from.history, before, d.changes+1)})
		}
	}
	if err := d.mount(e.parent, from.state); err != nil {
		return nil, err
	}
	r.Dir = d.dir
	if all {
		d.watch = add
	}
	if err = process(r); err == nil && !r.Last {
		if d.failed != "" {
			from.history += fmt.Sprintf("%s gave %q; ", d.failed, d.failure)
		}
		err = d.audit()
		add(d.snapshot(), "the end")
	}
	if err = errors.Join(err, d.unmount()); err != nil {
		return nil, fmt.Errorf("%s%s %w\nthe process started on:%v", from.history, d.failed, err, from.state)
	}
	return points, nil
}

func (e *explorer[P]) work(d *disk, all bool) ([]point[P], error) {
	return e.execute(d, point[P]{state: emptyState(), promise: new(P)}, new(Run[P]), all, e.Work)
}

// recover starts a process at a point. Unless it is the last, the power is then cut at that process's own points.
func (e *explorer[P]) recover(p point[P], powerCut, last bool) error {
	key := outcome[P]{p.state.fingerprint(), p.promise, powerCut, last}
	if e.tried[key] {
		return nil
	}
	e.tried[key] = true
	process := func(r *Run[P]) error { return e.Recover(r, *p.promise) }
	points, err := e.execute(new(disk), p, &Run[P]{PowerCut: powerCut, Last: last}, !last, process)
	for i := 0; i < len(points)**depth && err == nil; i++ {
		// Recoveries are much alike, so they share the work of covering their changes.
		if seed := e.nextSeed(); *depth > 1 || i == len(points)-1 || rand.New(rand.NewPCG(seed, 1)).IntN(len(points)) == 0 {
			err = e.cutPower(points[i / *depth], seed, true)
		}
	}
	return err
}

func (e *explorer[P]) nextSeed() uint64 {
	e.seed++
	return e.seed
}

func (e *explorer[P]) cutPower(p point[P], seed uint64, last bool) error {
	return e.recover(point[P]{p.state.cutPower(seed), p.promise, fmt.Sprintf("%spower cut %d; ", p.history, seed)}, true, last)
}

// crash tries each way of ending at a point.
func (e *explorer[P]) crash(p point[P], again bool) error {
	err := errors.Join(e.cutPower(p, 0, true), e.cutPower(p, 1, true))
	for i := 0; i < *depth && err == nil; i++ {
		err = e.cutPower(p, e.nextSeed(), *depth == 1)
	}
	// A broker whose sync has failed does not trust the cache at its next start.
	for _, f := range p.state.files {
		if f.dropped && f.versions != nil {
			return err
		}
	}
	p.history += "killed; "
	if err == nil {
		err = e.recover(p, false, !again && *depth == 1)
	}
	return err
}

// CrashEverywhere kills the process and cuts the power before each change, and in the middle of each
// write. It cuts the power again during and after the recovery that follows each kill.
func (s Subject[P]) CrashEverywhere(t *testing.T) {
	e := s.explorer(t)
	points, err := e.work(new(disk), true)
	for i := 0; i < len(points) && err == nil; i++ {
		err = e.crash(points[i], true)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%d crash points, %d recoveries", len(points), len(e.tried))
}

// FailEverywhere runs the work once for each of its changes, which fails, and crashes what is left.
func (s Subject[P]) FailEverywhere(t *testing.T) {
	e, failures := s.explorer(t), [...]syscall.Errno{syscall.EIO, syscall.ENOSPC}
	for n := 1; ; n++ {
		for i := range min(*depth, len(failures)) {
			d := &disk{failAt: n, failure: failures[(n+i)%len(failures)]}
			points, err := e.work(d, false)
			if err == nil {
				err = e.crash(points[0], false)
			}
			// What was written and taken back can return in many ways.
			for i := 0; i < 8 && err == nil && strings.HasPrefix(d.failed, string(vfs.OpWrite)) && strings.HasSuffix(d.failed, ".log"); i++ {
				err = e.cutPower(points[0], e.nextSeed(), true)
			}
			if err != nil {
				t.Fatal(err)
			}
			if d.failed == "" {
				t.Logf("%d failures, %d recoveries", n-1, len(e.tried))
				return
			}
		}
	}
}

// MissesSync fails the test unless a promise is broken once the syncs under a function do nothing.
func (s Subject[P]) MissesSync(t *testing.T, function string) {
	e := s.explorer(t)
	points, err := e.work(&disk{skipSync: function}, true)
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range points {
		if err := e.crash(p, false); err != nil {
			t.Logf("without the syncs of %s: %v", function, err)
			return
		}
	}
	t.Fatalf("none of %d crash points shows that %s has lost its syncs", len(points), function)
}
