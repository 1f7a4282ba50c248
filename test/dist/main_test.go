//go:build dist && linux

package dist

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/test/rig"
)

// waitTimeout turns a hang into a failure.
const waitTimeout = 2 * time.Minute

// checkout is the top of the repository.
var checkout string

func TestMain(m *testing.M) {
	rig.IsolateMounts()
	var err error
	if checkout, err = rig.ProjectRoot(); err != nil || !rig.CanMount() {
		fmt.Fprintln(os.Stderr, "these tests need the checkout, and root for namespaces of their own; run make dist-test as root")
		os.Exit(1)
	}
	syscall.Umask(0o022)
	os.Exit(m.Run())
}

var must = rig.Must

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o644))
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%.4000s", want, text)
		}
	}
}

func command(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = dir
	return cmd
}

// output runs a command that must succeed, and returns its standard output.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	printed, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd.Args, err, printed, &complaints)
	}
	return string(printed)
}

func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	return output(t, command(dir, args...))
}

func mount(t *testing.T, kind, target, options string) {
	t.Helper()
	must(t, os.MkdirAll(target, 0o755))
	must(t, unix.Mount(kind, target, kind, 0, options))
	t.Cleanup(func() { must(t, unix.Unmount(target, unix.MNT_DETACH)) })
}

func eventually(t testing.TB, check func() error) {
	t.Helper()
	rig.Eventually(t, "a check passes", check)
}

// A process runs beside its test, which shows its output after a failure.
type process struct {
	cmd    *exec.Cmd
	output string // a file
}

func launch(t *testing.T, on *host, cmd *exec.Cmd) *process {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(t, err)
	defer file.Close()
	cmd.Stdout, cmd.Stderr = file, file
	must(t, on.do(cmd.Start))
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // both fail if it has been stopped
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("%v printed:\n%s", cmd.Args, read(t, file.Name()))
		}
	})
	return &process{cmd, file.Name()}
}

// stop asks as systemd and the engines do, and wants a clean exit.
func (p *process) stop(t *testing.T) {
	t.Helper()
	must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	defer time.AfterFunc(waitTimeout, func() { _ = p.cmd.Process.Kill() }).Stop()
	must(t, p.cmd.Wait())
	contains(t, read(t, p.output), `"message":"stopped"`)
}
