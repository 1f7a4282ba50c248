//go:build compat

package compat

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"millrace/test/rig"
)

// program is a command line that the tests run, with further arguments.
type program struct {
	command []string
	env     []string // added to the test's own
}

// output is what a program printed.
type output struct{ stdout, stderr string }

// run feeds the program its input and waits for it to succeed.
func (p program) run(ctx context.Context, input []byte, args ...string) (output, error) {
	cmd := exec.CommandContext(ctx, p.command[0], slices.Concat(p.command[1:], args)...)
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), &stdout, &stderr
	cmd.Env = append(os.Environ(), p.env...)
	if err := cmd.Run(); err != nil {
		return output{}, fmt.Errorf("%q: %w\n%s\n%s", cmd.Args, err, tail(stdout.String()), tail(stderr.String()))
	}
	return output{stdout.String(), stderr.String()}, nil
}

func tail(text string) string {
	const maxBytes = 3000
	return text[max(0, len(text)-maxBytes):]
}

// installed returns the path of a program. A missing one fails the test, since a skip would pass
// for a client that works.
func installed(t *testing.T, name, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%s is missing: install it (on Debian, apt-get install %s)", name, debianPackage)
	}
	return path
}

// fetched returns the path of something that scripts/fetch-clients.sh puts in the cache.
func fetched(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(rig.CacheDir(), name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("a client is missing (run scripts/fetch-clients.sh): %v", err)
	}
	return path
}

// java runs a class from Kafka's jars, or a source file that uses them.
func java(t *testing.T, main string) program {
	t.Helper()
	classpath, err := rig.KafkaClasspath()
	if err != nil {
		t.Fatal(err)
	}
	return jvm(t, "-cp", classpath, main)
}

func jvm(t *testing.T, args ...string) program {
	t.Helper()
	return program{command: append([]string{
		installed(t, "java", "default-jdk-headless"),
		"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", // each run is too short to repay more
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
	}, args...)}
}
