package host

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"millrace/internal/vfs"
)

const mark = "# Written by tune-host.sh, whose revert command removes it.\n"

var inBytes = files{
	"proc/sys/vm/dirty_background_ratio": "0\n", "proc/sys/vm/dirty_background_bytes": "67108864\n",
	"proc/sys/vm/dirty_ratio": "0\n", "proc/sys/vm/dirty_bytes": "1073741824\n",
}

// unprivileged makes cmd obey file modes even when the tests run as root.
func (r fakeRoot) unprivileged(cmd *exec.Cmd) *exec.Cmd {
	if os.Geteuid() != 0 {
		return cmd
	}
	const nobody = 65534
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	must(r.t, filepath.WalkDir(r.join("../.."), func(path string, _ fs.DirEntry, _ error) error { return os.Lchown(path, nobody, nobody) }))
	return cmd
}

// interfere runs shell code ahead of the script's nth use of a program. The code has $ROOT.
func (r fakeRoot) interfere(cmd *exec.Cmd, program string, nth int, code string) *exec.Cmd {
	path, err := exec.LookPath(program)
	must(r.t, err)
	hook := fmt.Sprintf("uses=0\n%s() { if ((++uses == %d)); then %s; fi; %s \"$@\"; }\n", program, nth, code, path)
	cmd.Args[2], cmd.Env = hook+cmd.Args[2], append(os.Environ(), "ROOT="+r.path)
	return cmd
}

// isReverted allows for the directories, such as /var/lib, that apply made and a real host has anyway.
func (r fakeRoot) isReverted(before files) {
	r.t.Helper()
	want := maps.Clone(before)
	for _, dir := range []string{"etc/security", "etc/security/limits.d", "var", "var/lib"} {
		if _, err := os.Stat(r.join(dir)); err == nil {
			want[dir] = directory
		}
	}
	r.is(want)
}

func TestApplyIsIdempotentAndRevertUndoesIt(t *testing.T) {
	r := newRoot(t, nil)
	before := r.snapshot()
	planned := r.run("apply", "--dry-run")
	r.is(before)
	if done := r.run("apply"); done != strings.ReplaceAll(planned, "would ", "") || !strings.Contains(done, "set vm.swappiness=1 (was 60)\n") {
		t.Errorf("planned:\n%sand did:\n%s", planned, done)
	}
	r.has(files{
		"proc/sys/net/ipv4/tcp_wmem": "4096 16384 16777216\n",
		limitsFile:                   mark + "millrace - nofile 131072\nmillrace - memlock 262144\n",
		bootFile: mark + "vm.swappiness = 1\nvm.dirty_background_ratio = 5\nvm.dirty_ratio = 40\nvm.max_map_count = 262144\n" +
			"fs.file-max = 18446744073709551615\nnet.core.somaxconn = 4096\n" +
			"net.ipv4.tcp_rmem = 4096 131072 33554432\nnet.ipv4.tcp_wmem = 4096 16384 16777216\n",
	})
	report, err := Inspect(r.path)
	must(t, err)
	if good := report[:len(sysctls)].With(OK); len(good) != len(sysctls) {
		t.Errorf("after apply: %v", report)
	}

	applied := r.snapshot()
	if again := r.run("apply"); again != "nothing to apply\n" {
		t.Errorf("a second apply did:\n%s", again)
	}
	r.run("revert", "--dry-run")
	r.is(applied)
	r.run("revert")
	r.isReverted(before)
	if again := r.run("revert"); again != "nothing to revert\n" {
		t.Errorf("a second revert did:\n%s", again)
	}
}

func TestRevertRestoresTheFirstValueSeen(t *testing.T) {
	r := newRoot(t, nil)
	r.run("apply")
	r.write(files{"proc/sys/vm/swappiness": "30\n", "proc/sys/net/core/somaxconn": "128\n"})
	r.run("apply", "--user", "broker")
	r.has(files{"proc/sys/vm/swappiness": "1\n", limitsFile: mark + "broker - nofile 131072\nbroker - memlock 262144\n"})
	r.run("revert")
	r.has(files{"proc/sys/vm/swappiness": "60\n", "proc/sys/net/core/somaxconn": "128\n"})
}

func TestThresholdsInBytesComeBackInBytes(t *testing.T) {
	r := newRoot(t, inBytes)
	r.run("apply")
	r.has(files{"proc/sys/vm/dirty_ratio": "40\n", "proc/sys/vm/dirty_background_ratio": "0\n"})
	if boot := r.snapshot()[bootFile]; !strings.Contains(boot, "vm.dirty_background_bytes = 67108864\nvm.dirty_ratio = 40\n") {
		t.Errorf("at boot:\n%s", boot)
	}
	r.write(files{"proc/sys/vm/dirty_bytes": "0\n"}) // as the kernel does
	r.run("revert")
	r.has(files{"proc/sys/vm/dirty_bytes": "1073741824\n"})
}

func TestApplyReportsWhatItCannotSettle(t *testing.T) {
	r := newRoot(t, files{"proc/sys/net/ipv4/tcp_wmem": absent, "etc/sysctl.d/99-later.conf": "# vm.swappiness=5\n vm.dirty_bytes=8192\n"})
	r.expect(r.command("apply"), 0, "skipping net.ipv4.tcp_wmem", "99-later.conf also sets vm.dirty_ratio")
	r.has(files{"proc/sys/net/ipv4/tcp_wmem": absent, "proc/sys/vm/swappiness": "1\n"})
}

func TestWithoutAccessNothingChanges(t *testing.T) {
	for _, verb := range []string{"apply", "revert"} {
		for _, path := range []string{"proc/sys/net/ipv4/tcp_wmem", "etc/sysctl.d"} {
			t.Run(verb+" "+path, func(t *testing.T) {
				r := newRoot(t, nil)
				if verb == "revert" {
					r.run("apply")
				}
				must(t, os.Chmod(r.join(path), 0o555))
				defer func() { must(t, os.Chmod(r.join(path), 0o755)) }()
				before := r.snapshot()
				r.expect(r.unprivileged(r.command(verb, "--dry-run")), 0)
				r.expect(r.unprivileged(r.command(verb)), 1, "cannot write", path, "run as root", "Nothing was changed")
				r.is(before)
			})
		}
	}
}

func TestFailureHalfWayIsUndone(t *testing.T) {
	for _, c := range []struct {
		verb, program string
		applied       bool
	}{{"apply", "mv", false}, {"apply", "mv", true}, {"revert", "rm", true}} {
		for nth := 1; nth <= 3; nth++ {
			for code, phrase := range map[string]string{"return 1": "could not", "kill -TERM $$": "interrupted"} {
				if phrase == "interrupted" && nth != 2 {
					continue // a signal takes the same way back as a failure
				}
				t.Run(fmt.Sprint(c, nth, phrase), func(t *testing.T) {
					r := newRoot(t, nil)
					if c.applied { // and then changed, so that another apply rewrites all three files
						r.run("apply", "--user", "other")
						r.write(files{"proc/sys/net/core/somaxconn": "128\n", "proc/sys/vm/max_map_count": "999999\n"})
					}
					before := r.snapshot()
					r.expect(r.interfere(r.command(c.verb), c.program, nth, code), 1, phrase, "everything was put back")
					r.is(before)
				})
			}
		}
	}
}

func TestValueThatCannotBePutBackStaysOnRecord(t *testing.T) {
	r := newRoot(t, nil)
	before := r.snapshot()
	cmd := r.interfere(r.command("apply"), "mv", 2, `chmod 444 "$ROOT/proc/sys/vm/swappiness"; return 1`)
	r.expect(r.unprivileged(cmd), 1, "could not undo: set vm.swappiness=1", "tune-host.sh revert")
	must(t, os.Chmod(r.join("proc/sys/vm/swappiness"), 0o644))
	r.run("revert")
	r.isReverted(before)
}

func TestValueThatTheKernelRefusesUndoesTheOthers(t *testing.T) {
	r := newRoot(t, nil)
	before := r.snapshot()
	cmd := r.interfere(r.command("apply"), "mv", 1, `chmod 444 "$ROOT/proc/sys/net/ipv4/tcp_wmem"`)
	r.expect(r.unprivileged(cmd), 1, "could not set net.ipv4.tcp_wmem", "everything was put back")
	r.is(before)
}

func TestRevertAfterAKilledApply(t *testing.T) {
	for nth := 1; nth <= 3; nth++ {
		t.Run(fmt.Sprint(nth), func(t *testing.T) {
			r := newRoot(t, nil)
			before := r.snapshot()
			r.expect(r.interfere(r.command("apply"), "mv", nth, "kill -KILL $$"), -1)
			r.run("revert")
			r.isReverted(before)
		})
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	for name, c := range map[string]struct {
		changes files
		args    []string
		status  int
		phrase  string
	}{
		"another's file":  {files{limitsFile: "mine\n"}, []string{"apply"}, 1, "not written by this script"},
		"file in the way": {files{"var": "a file\n"}, []string{"apply"}, 1, "is not a directory"},
		"damaged value":   {files{recordFile: mark + "vm.dirty_ratio=9\nvm.swappiness=\n"}, []string{"revert"}, 1, "damaged at 'vm.swappiness='"},
		"damaged name":    {files{recordFile: mark + "vm.other=1"}, []string{"revert"}, 1, "damaged at 'vm.other=1'"},
		"empty record":    {files{recordFile: ""}, []string{"apply"}, 1, "damaged"},
		"unknown command": {nil, []string{"tune"}, 2, "check, apply or revert"},
		"unknown flag":    {nil, []string{"apply", "--dryrun"}, 2, "does not take --dryrun"},
		"missing value":   {nil, []string{"apply", "--user", "--dry-run"}, 2, "--user needs a value"},
		"bad user":        {nil, []string{"apply", "--user", "two words"}, 2, "give a user's name"},
		"empty root":      {nil, []string{"check", "--root="}, 2, "--root needs a value"},
		"not a host":      {nil, []string{"check", "--root", "etc"}, 1, "there is no etc/proc/sys"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRoot(t, c.changes)
			before := r.snapshot()
			r.expect(r.command(c.args[0], c.args[1:]...), c.status, c.phrase)
			r.is(before)
		})
	}
}

func TestOneChangeAtATime(t *testing.T) {
	r := newRoot(t, nil)
	before := r.snapshot()
	lock, err := vfs.LockDir(r.join("proc/sys"))
	must(t, err)
	defer lock.Close()
	r.expect(r.command("apply"), 1, "another apply or revert is running")
	r.is(before)
}
