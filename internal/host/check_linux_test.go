package host

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestScriptAndPackageGiveTheSameFindings(t *testing.T) {
	const swap = "MemTotal: 16777216 kB\nSwapTotal: 1024 kB\n"
	for name, c := range map[string]struct {
		changes files
		want    []string
	}{
		"stock": {nil, []string{
			"advice vm.swappiness: 60, want 1", "ok fs.file-max: 18446744073709551615", "ok limit.nofile: 524288",
			"advice net.ipv4.tcp_wmem: 4194304, want at least 16777216", "advice huge-pages: always, want madvise or never",
			"advice read-ahead of /srv/my data/log: 128 KiB, want at least 1024 KiB", "ok file-system of /other: ext4",
		}},
		"swap":                {files{"proc/meminfo": swap}, []string{"serious vm.swappiness: 60, want 1"}},
		"mild swap":           {files{"proc/meminfo": swap, "proc/sys/vm/swappiness": "10"}, []string{"advice vm.swappiness: 10, want 1"}},
		"no swap at any cost": {files{"proc/sys/vm/swappiness": "0"}, []string{"advice vm.swappiness: 0, want 1"}},
		"low limits": {
			files{"proc/self/limits": limits("1024 19999", "65536 unlimited"), "proc/sys/vm/max_map_count": "65529"},
			[]string{
				"serious limit.nofile: 19999, want at least 131072", "advice limit.memlock: 65536, want at least 268435456",
				"serious vm.max_map_count: 65529, want at least 262144",
			},
		},
		"enough": {
			files{"proc/self/limits": limits("1024 20000", "unlimited unlimited"), hugePages: "always madvise [never]"},
			[]string{"advice limit.nofile: 20000, want at least 131072", "ok limit.memlock: unlimited", "ok huge-pages: never"},
		},
		"thresholds in bytes": {inBytes, []string{
			"ok vm.dirty_background_ratio: 0 (set as 67108864 bytes)", "advice vm.dirty_ratio: 6 (set as 1073741824 bytes), want at least 40",
		}},
		"unreadable": {
			files{
				"proc/sys/vm/swappiness": "many", "proc/sys/net/ipv4/tcp_rmem": absent, "proc/sys/fs/file-max": "",
				"proc/sys/vm/dirty_ratio": "0", "proc/sys/vm/dirty_bytes": "8192",
				"proc/meminfo": absent, "proc/self/limits": "Max open files", mountinfo: "1 2 - 3\n", hugePages: absent,
			},
			[]string{
				"unknown vm.swappiness: cannot be read, want 1", "unknown vm.dirty_ratio: cannot be read, want at least 40",
				"unknown limit.nofile: cannot be read, want at least 131072", "unknown barriers of /other: cannot be read, want on",
			},
		},
		"deepest mount, and the top one": {
			files{mountinfo: `40 32 0:9 / /srv/my\040data rw - tmpfs none rw` + "\n" +
				`41 40 8:16 / /srv/my\040data rw,noatime - xfs /dev/sdb rw` + "\n42 32 0:9 / /oth rw - tmpfs none rw\n" + rootMount},
			[]string{
				"ok file-system of /srv/my data/log: xfs", "ok access-times of /srv/my data/log: noatime",
				"ok read-ahead of /srv/my data/log: 4096 KiB", "ok file-system of /other: ext4",
			},
		},
		"memory and network": {
			files{mountinfo: "1 0 0:9 / /srv rw - tmpfs  rw\n2 0 0:8 / /other rw - nfs4 nas:/a rw\n"},
			[]string{
				"serious file-system of /srv/my data/log: tmpfs, want ext4 or xfs", "serious file-system of /other: nfs4, want ext4 or xfs",
				"advice access-times of /other: strictatime, want noatime",
				"unknown read-ahead of /other: cannot be read, want at least 1024 KiB",
			},
		},
		"container and no barriers": {
			files{mountinfo: "1 0 0:9 / / rw - overlay overlay rw\n2 1 0:8 / /other rw - btrfs /dev/sdb rw,nobarrier\n"},
			[]string{
				"advice file-system of /srv/my data/log: overlay, want ext4 or xfs", "advice file-system of /other: btrfs, want ext4 or xfs",
				"serious barriers of /other: nobarrier, want on",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRoot(t, c.changes)
			before := r.snapshot()
			report, err := Inspect(r.path, "/srv/my data/log", "/srv/../other/")
			must(t, err)
			text := strings.Join(report.Lines(), "\n") + "\n"
			for _, want := range c.want {
				if !slices.ContainsFunc(report, func(f Finding) bool { return fmt.Sprint(f.Severity, " ", f) == want }) {
					t.Errorf("no %q in:\n%s", want, text)
				}
			}
			cmd := r.unprivileged(r.command("check", "--data-dir", "/srv/my data/log", "--data-dir=/srv/../other/"))
			if diff := cmp.Diff(text, r.expect(cmd, min(len(report.With(Serious)), 1))); diff != "" {
				t.Errorf("the script differs (-package +script):\n%s", diff)
			}
			r.is(before)
		})
	}
}

func TestDataDirIsFollowedThroughLinks(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink("/proc", link))
	report, err := Inspect("/", filepath.Join(link, "not/yet"))
	must(t, err)
	f := report[slices.IndexFunc(report, func(f Finding) bool { return f.Name == "file-system" })]
	if f.Dir != "/proc/not/yet" || f.Found != "proc" {
		t.Errorf("found %v", f)
	}
}

func TestUnitAndManualHaveTheWantedValues(t *testing.T) {
	unit, err := os.ReadFile("../../scripts/millrace.service")
	must(t, err)
	if want := fmt.Sprintf("\nLimitNOFILE=%d\nLimitMEMLOCK=%d\n", wantOpenFiles, wantLockedBytes); !strings.Contains(string(unit), want) {
		t.Errorf("the unit lacks %q", want)
	}
	manual, err := os.ReadFile("../../docs/guide/tuning.md")
	must(t, err)
	report, err := Inspect(newRoot(t, nil).path, "/data")
	must(t, err)
	for _, f := range report {
		if row := fmt.Sprintf("| `%s` | %s |", f.Name, f.Want); !strings.Contains(string(manual), row) {
			t.Errorf("docs/guide/tuning.md lacks %s", row)
		}
	}
}
