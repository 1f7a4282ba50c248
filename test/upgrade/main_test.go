//go:build upgrade && linux

package upgrade

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"millrace/test/rig"
)

const (
	releaseCommit = "9e66012"
	// The cluster versions of the release and of this code.
	releaseVersion, currentVersion = 2, 3
	// waitTimeout bounds every wait for something that must happen.
	waitTimeout = rig.Timeout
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

var must, eventually = rig.Must, rig.Eventually
