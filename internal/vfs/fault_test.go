package vfs

import (
	"errors"
	"io"
	"runtime/debug"
	"testing"
)

func TestCatchFaultSurvivesAShrunkFile(t *testing.T) {
	f := fileWith(t, []byte("content"))
	data := must(Map(f, 7))
	defer func() { check(Unmap(data)) }()
	check(f.Truncate(0))
	for name, touch := range map[string]func() error{
		"load":  func() error { return errors.New(string(data)) },
		"store": func() error { data[0] = 1; return nil },
	} {
		if err := CatchFault(touch); !errors.Is(err, ErrFault) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if debug.SetPanicOnFault(false) {
		t.Error("faults were left as panics")
	}
}

func TestCatchFaultPassesResultsOn(t *testing.T) {
	for _, want := range []error{nil, io.EOF} {
		if err := CatchFault(func() error { return want }); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestCatchFaultHidesNoBug(t *testing.T) {
	for name, bug := range map[string]func(*[]error) error{
		"a panic":         func(*[]error) error { panic("bug") },
		"a nil pointer":   func(p *[]error) error { return (*p)[0] },
		"a bad subscript": func(*[]error) error { return errors.New(t.Name()[1000:]) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			_ = CatchFault(func() error { return bug(nil) })
		})
	}
}
