//go:build dist && linux

package dist

import (
	"debug/buildinfo"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	unitPath     = "/usr/lib/systemd/system/millrace.service"
	settingsPath = "/etc/millrace/millrace.properties"
)

// only returns the one file that matches.
func only(t *testing.T, pattern ...string) string {
	t.Helper()
	found, err := filepath.Glob(filepath.Join(pattern...))
	if len(found) != 1 {
		t.Fatalf("%v matches %v (%v); run make dist-test", pattern, found, err)
	}
	return found[0]
}

func unpack(t *testing.T, tarball string) string {
	t.Helper()
	dir := t.TempDir()
	run(t, dir, "tar", "-xzf", tarball)
	return only(t, dir, "*")
}

func TestChecksumsCoverEveryFile(t *testing.T) {
	dir := filepath.Join(checkout, "dist")
	checked := run(t, dir, "sha256sum", "--check", "--strict", "SHA256SUMS")
	files, err := filepath.Glob(filepath.Join(dir, "millrace*"))
	must(t, err)
	for _, file := range files {
		contains(t, checked, filepath.Base(file)+": OK\n")
	}
}

func TestEveryTarballIsWhatItsNameSays(t *testing.T) {
	only(t, checkout, "dist", "*-linux-"+runtime.GOARCH+".tar.gz")
	tarballs, err := filepath.Glob(filepath.Join(checkout, "dist", "*.tar.gz"))
	must(t, err)
	for _, tarball := range tarballs {
		dir := unpack(t, tarball)
		info, err := buildinfo.ReadFile(filepath.Join(dir, "millrace"))
		must(t, err)
		built := map[string]string{}
		for _, setting := range info.Settings {
			built[setting.Key] = setting.Value
		}
		contains(t, tarball, fmt.Sprintf("-%s-%s.tar.gz", built["GOOS"], built["GOARCH"]))
		if _, err := os.Stat(filepath.Join(checkout, "cmd/millrace/default.pgo")); (err == nil) != (built["-pgo"] != "") {
			t.Errorf("%s was built with profile %q", tarball, built["-pgo"])
		}
		notices := read(t, dir, "THIRD-PARTY-NOTICES")
		contains(t, notices, "== "+info.GoVersion+": LICENSE ==", "Mozilla Public License")
		for _, module := range info.Deps {
			contains(t, notices, "== "+module.Path+"@"+module.Version+": ")
		}
		if built["GOOS"] == "linux" {
			binary, err := elf.Open(filepath.Join(dir, "millrace"))
			must(t, err)
			if binary.Section(".interp") != nil || binary.Section(".dynamic") != nil {
				t.Errorf("%s is not static", tarball)
			}
			must(t, binary.Close())
		}
	}
}

func TestTarball(t *testing.T) {
	dir := unpack(t, only(t, checkout, "dist", "*-linux-"+runtime.GOARCH+".tar.gz"))
	newHost(t).expectServed(t, command(dir, "./millrace", "serve"), "hello")
	contains(t, run(t, dir, "./tune-host.sh", "--help"), "revert")
	for _, shell := range []string{"bash", "zsh", "fish"} {
		if read(t, dir, "completions", "millrace."+shell) != run(t, dir, "./millrace", "completion", shell) {
			t.Errorf("the completions for %s are not the binary's", shell)
		}
	}
}

func TestInstallFromAClone(t *testing.T) {
	dir := t.TempDir()
	run(t, dir, "git", "clone", "--quiet", "file://"+checkout, "clone")
	commit := strings.TrimSpace(run(t, dir, "git", "-C", "clone", "describe", "--tags", "--always"))
	run(t, dir, "env", "-u", "MAKEFLAGS", "-u", "VERSION", "make", "-C", "clone", "install", "PREFIX="+filepath.Join(dir, "a prefix"))
	must(t, os.RemoveAll(filepath.Join(dir, "clone")))
	binary := filepath.Join(dir, "a prefix/bin/millrace")
	contains(t, run(t, dir, binary, "version"), commit)
	newHost(t).expectServed(t, command(t.TempDir(), binary, "serve"), "hello")
}

// A system is this machine's root file system, under a layer in memory that takes every change.
type system string

func newSystem(t *testing.T) system {
	t.Helper()
	dir := t.TempDir()
	mount(t, "tmpfs", dir, "")
	root := filepath.Join(dir, "root")
	must(t, errors.Join(os.Mkdir(dir+"/upper", 0o755), os.Mkdir(dir+"/work", 0o755)))
	mount(t, "overlay", root, fmt.Sprintf("lowerdir=/,upperdir=%s/upper,workdir=%[1]s/work", dir))
	mount(t, "proc", root+"/proc", "")
	mount(t, "tmpfs", root+"/run", "") // so that no script finds a running systemd
	mount(t, "tmpfs", root+"/dev", "")
	must(t, unix.Mknod(root+"/dev/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
	return system(root)
}

func (s system) command(args ...string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/usr/bin/env", Args: append([]string{"env"}, args...), Dir: "/", Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"},
		SysProcAttr: &syscall.SysProcAttr{Chroot: string(s)},
	}
}

func (s system) run(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, s.command(args...))
}

// service is the unit's command, as the unit's user.
func (s system) service(t *testing.T) *exec.Cmd {
	t.Helper()
	value := func(key string) string {
		return regexp.MustCompile(`(?m)^` + key + `=(.*)`).FindStringSubmatch(read(t, string(s), unitPath))[1]
	}
	id := func(which string) uint32 {
		n, err := strconv.ParseUint(strings.TrimSpace(s.run(t, "id", which, value("User"))), 10, 32)
		must(t, err)
		return uint32(n)
	}
	cmd := s.command(strings.Fields(value("ExecStart"))...)
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: id("-u"), Gid: id("-g")}
	return cmd
}

// expectLifecycle installs a package, upgrades it over changed settings, and removes it.
func expectLifecycle(t *testing.T, file string, install, upgrade, remove []string) {
	s, h, inside := newSystem(t), newHost(t), "/run/"+filepath.Base(file)
	run(t, "/", "cp", file, string(s)+inside)
	s.run(t, append(install, inside)...)
	contains(t, s.run(t, "stat", "--format=%n %U:%G %a", settingsPath, "/var/lib/millrace", "/usr/bin/millrace"),
		settingsPath+" root:millrace 640", "/var/lib/millrace millrace:millrace 750", "/usr/bin/millrace root:root 755")
	contains(t, s.run(t, "millrace-tune-host", "--help"), "revert")
	contains(t, s.run(t, "bash", "-c", "source /usr/share/bash-completion/completions/millrace && complete -p millrace"), "millrace")
	if complaints, err := s.command("systemd-analyze", "verify", unitPath).CombinedOutput(); err != nil || len(complaints) > 0 {
		t.Errorf("systemd-analyze: %v\n%s", err, complaints)
	}
	h.expectServed(t, s.service(t), "installed")

	changed := read(t, string(s), settingsPath) + "num.partitions=2\n"
	write(t, string(s)+settingsPath, changed)
	s.run(t, "systemctl", "enable", "millrace")
	s.run(t, append(upgrade, inside)...)
	s.run(t, "systemctl", "is-enabled", "millrace")
	if read(t, string(s), settingsPath) != changed {
		t.Error("the upgrade replaced the settings")
	}
	h.expectServed(t, s.service(t), "installed", "upgraded")

	s.run(t, append(remove, "millrace")...)
	for _, path := range []string{
		"/usr/bin/millrace", unitPath, settingsPath, "/usr/share/doc/millrace",
		"/etc/systemd/system/multi-user.target.wants/millrace.service",
	} {
		if _, err := os.Lstat(string(s) + path); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s is left (%v)", path, err)
		}
	}
	s.run(t, append(install, inside)...)
	h.expectServed(t, s.service(t), "installed", "upgraded", "again")
}

func TestDeb(t *testing.T) {
	install := []string{"dpkg", "--no-triggers", "--install"}
	expectLifecycle(t, only(t, checkout, "dist", "*_"+runtime.GOARCH+".deb"), install, install, []string{"dpkg", "--no-triggers", "--purge"})
}

func TestRPM(t *testing.T) {
	file := only(t, checkout, "dist", "*."+map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]+".rpm")
	query := func(args ...string) string {
		return run(t, "/", append([]string{"rpm", "--dbpath", t.TempDir(), "--query", "--package", file}, args...)...)
	}
	contains(t, query("--queryformat", "[%{FILENAMES} %{FILEMODES:perms} %{FILEFLAGS:fflags}\n]"),
		settingsPath+" -rw-r----- cn\n", unitPath+" -rw-r--r--", "/usr/share/doc/millrace/THIRD-PARTY-NOTICES -rw-r--r--",
		"/usr/share/zsh/site-functions/_millrace ", "/usr/share/fish/vendor_completions.d/millrace.fish ")
	contains(t, query("--requires"), "/usr/sbin/useradd")
	// On Debian, rpm has no record of what provides useradd and sh.
	expectLifecycle(t, file, []string{"rpm", "--nodeps", "--install"}, []string{"rpm", "--nodeps", "--upgrade", "--replacepkgs"},
		[]string{"rpm", "--erase"})
}

func TestVersionsSortAsReleasesDo(t *testing.T) {
	previous := "0"
	for i, version := range []string{
		"f00ba47", "3732b64-dirty", "v1.2.0-rc1", "v1.2.0-rc1-3-gabc1234", "v1.2.0",
		"v1.2.0-4-gabc1234-dirty", "v1.2.0-10-g1234abc", "1.10.0",
	} {
		next := strings.TrimSpace(run(t, checkout, "env", "VERSION="+version, fmt.Sprint("SOURCE_DATE_EPOCH=", i), "scripts/dist.sh", "version"))
		run(t, "/", "dpkg", "--compare-versions", previous, "lt", next)
		if run(t, "/", "rpm", "--eval", fmt.Sprintf("%%{lua:print(rpm.vercmp(%q, %q))}", previous, next)) != "-1\n" {
			t.Errorf("for rpm, %s is not before %s", previous, next)
		}
		previous = next
	}
}

func TestBadVariablesAreRefused(t *testing.T) {
	for variable, want := range map[string]string{"PLATFORMS=linux": "choose from linux/amd64", "VERSION=1 2/3": "use letters, digits"} {
		said, err := command(checkout, "env", variable, "scripts/dist.sh", "packages").CombinedOutput()
		contains(t, string(said), want)
		if err == nil {
			t.Errorf("%s was accepted", variable)
		}
	}
}
