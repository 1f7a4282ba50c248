//go:build upgrade && linux

package upgrade

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"millrace/test/rig"
)

const (
	releaseCommit = "9e66012"
	// The cluster versions of the release and of this code.
	releaseVersion, currentVersion = 2, 3
	// patience bounds every wait for something that must happen.
	patience = 90 * time.Second
)

// The paths of the two programs.
var release, current string

func TestMain(m *testing.M) {
	rig.IsolateMounts()
	var releaseErr, currentErr error
	release, releaseErr = buildRelease()
	current, currentErr = rig.Binary()
	if err := errors.Join(releaseErr, currentErr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// buildRelease returns the release's program, which it builds unless the test cache has it.
func buildRelease() (string, error) {
	path := filepath.Join(rig.CacheDir(), "bin", "millrace-"+releaseCommit)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	root, err := rig.ProjectRoot()
	if err != nil {
		return "", err
	}
	source, err := os.MkdirTemp("", "millrace-release-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(source) }()
	unfinished := fmt.Sprint(path, ".", os.Getpid())
	for _, args := range [][]string{
		{"git", "-C", root, "archive", "-o", filepath.Join(source, "source.tar"), releaseCommit},
		{"tar", "-xf", "source.tar"},
		{"go", "build", "-buildvcs=false", "-o", unfinished, "./cmd/millrace"},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0")
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build the release: %v: %w\n%s", args, err, output)
		}
	}
	return path, os.Rename(unfinished, path)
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
