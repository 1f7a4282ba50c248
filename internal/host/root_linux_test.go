package host

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	bootFile   = "etc/sysctl.d/90-millrace.conf"
	limitsFile = "etc/security/limits.d/90-millrace.conf"
	recordFile = "var/lib/millrace-tune-host/previous"
	hugePages  = "sys/kernel/mm/transparent_hugepage/enabled"
	mountinfo  = "proc/self/mountinfo"
	rootMount  = "32 2 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
	// absent, as a file's content, leaves the file out.
	absent = "\x00"
	// directory is the content that a snapshot gives one.
	directory = "/"
)

// files is content by path.
type files map[string]string

// stock is a host as a distribution leaves it.
var stock = files{
	"proc/sys/vm/swappiness":                 "60\n",
	"proc/sys/vm/dirty_background_ratio":     "10\n",
	"proc/sys/vm/dirty_background_bytes":     "0\n",
	"proc/sys/vm/dirty_ratio":                "20\n",
	"proc/sys/vm/dirty_bytes":                "0\n",
	"proc/sys/vm/max_map_count":              "65530\n",
	"proc/sys/fs/file-max":                   "18446744073709551615\n",
	"proc/sys/net/core/somaxconn":            "4096\n",
	"proc/sys/net/ipv4/tcp_rmem":             "4096\t131072\t33554432\n",
	"proc/sys/net/ipv4/tcp_wmem":             "4096\t16384\t4194304\n",
	"proc/meminfo":                           "MemTotal:  16777216 kB\nSwapTotal:  0 kB\n",
	"proc/self/limits":                       limits("1024  524288", "8388608  8388608"),
	mountinfo:                                rootMount,
	hugePages:                                "[always] madvise never\n",
	"sys/block/sda/queue/read_ahead_kb":      "128\n",
	"sys/block/sda/sda1/partition":           "1\n",
	"sys/dev/block/8:16/queue/read_ahead_kb": "4096\n",
	"etc/sysctl.d/10-other.conf":             "vm.swappiness = 30\n",
}

func limits(openFiles, lockedMemory string) string {
	return "Limit  Soft Limit  Hard Limit  Units\nMax open files  " + openFiles + "  files\nMax locked memory  " + lockedMemory + "  bytes\n"
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fakeRoot is a temporary directory that stands for a host. It is the only kind that the script
// is ever run against.
type fakeRoot struct {
	t    *testing.T
	path string
}

func newRoot(t *testing.T, changes files) fakeRoot {
	t.Parallel()
	path, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	r := fakeRoot{t, filepath.Join(path, "a root")}
	all := maps.Clone(stock)
	maps.Copy(all, changes)
	r.write(all)
	must(t, os.Symlink("../../block/sda/sda1", r.join("sys/dev/block/8:1")))
	return r
}

func (r fakeRoot) join(path string) string { return filepath.Join(r.path, path) }

func (r fakeRoot) write(content files) {
	for path, text := range content {
		if text != absent {
			must(r.t, os.MkdirAll(filepath.Dir(r.join(path)), 0o755))
			must(r.t, os.WriteFile(r.join(path), []byte(text), 0o644))
		}
	}
}

// snapshot has blanks for tabs, as the kernel takes either.
func (r fakeRoot) snapshot() files {
	found := files{}
	must(r.t, fs.WalkDir(os.DirFS(r.path), ".", func(path string, entry fs.DirEntry, err error) error {
		found[path] = directory
		if err == nil && entry.Type().IsRegular() {
			var content []byte
			content, err = os.ReadFile(r.join(path))
			found[path] = strings.ReplaceAll(string(content), "\t", " ")
		}
		return err
	}))
	return found
}

func (r fakeRoot) is(want files) {
	r.t.Helper()
	if diff := cmp.Diff(want, r.snapshot()); diff != "" {
		r.t.Errorf("the root differs (-want +got):\n%s", diff)
	}
}

// has compares some files only.
func (r fakeRoot) has(want files) {
	r.t.Helper()
	got := r.snapshot()
	for path, text := range want {
		if content, ok := got[path]; content != text && (ok || text != absent) {
			r.t.Errorf("%s holds %q, want %q", path, content, text)
		}
	}
}

// command gives the script as an argument, so that a user who cannot reach the checkout can run it.
func (r fakeRoot) command(verb string, args ...string) *exec.Cmd {
	script, err := os.ReadFile("../../scripts/tune-host.sh")
	must(r.t, err)
	cmd := exec.Command("bash", append([]string{"-c", string(script), "tune-host.sh", verb, "--root", r.path}, args...)...)
	cmd.Dir = r.path
	return cmd
}

// expect runs cmd, checks its status and that standard error has the phrases, and returns standard output.
func (r fakeRoot) expect(cmd *exec.Cmd, status int, phrases ...string) string {
	r.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || cmd.ProcessState.ExitCode() != status {
		r.t.Fatalf("%v ended with %v, want status %d:\n%s%s", cmd.Args[3:], err, status, &stdout, &stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(stderr.String(), phrase) {
			r.t.Errorf("%v did not say %q:\n%s", cmd.Args[3:], phrase, &stderr)
		}
	}
	if status == 0 && len(phrases) == 0 && stderr.Len() > 0 {
		r.t.Errorf("%v complained:\n%s", cmd.Args[3:], &stderr)
	}
	return stdout.String()
}

func (r fakeRoot) run(verb string, args ...string) string {
	r.t.Helper()
	return r.expect(r.command(verb, args...), 0)
}
