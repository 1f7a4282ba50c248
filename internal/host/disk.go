package host

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

const wantReadAheadKiB = 1024

// A mount is one line of mountinfo.
type mount struct {
	device, point, kind string
	options             []string // of the mount and of the file system
}

var unescapeMountPoint = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// mountOf finds the deepest mount that holds dir. Of several on one point, the last is on top.
func (m machine) mountOf(dir string) (found mount) {
	for line := range strings.Lines(m.read("proc/self/mountinfo")) {
		before, after, _ := strings.Cut(line, " - ")
		head, tail := strings.Fields(before), strings.Fields(after)
		if len(head) < 6 || len(tail) < 2 {
			continue
		}
		point := unescapeMountPoint.Replace(head[4])
		if strings.HasPrefix(dir+"/", strings.TrimSuffix(point, "/")+"/") && len(point) >= len(found.point) {
			found = mount{head[2], point, tail[0], strings.Split(head[5]+","+tail[len(tail)-1], ",")}
		}
	}
	return found
}

// option is the first of the choices that the mount has, or else the fallback.
func (mnt mount) option(fallback string, choices ...string) string {
	if mnt.point == "" {
		return ""
	}
	for _, choice := range choices {
		if slices.Contains(mnt.options, choice) {
			return choice
		}
	}
	return fallback
}

func (m machine) checkDataDir(dir string) ([]Finding, error) {
	locate := resolve
	if m.root != "/" {
		locate = filepath.Abs // this machine's links say nothing about that one
	}
	dir, err := locate(dir)
	if err != nil {
		return nil, err
	}
	mnt := m.mountOf(dir)
	findings := []Finding{checkFileSystem(mnt), checkBarriers(mnt), checkAccessTimes(mnt), m.checkReadAhead(mnt)}
	for i := range findings {
		findings[i].Dir = dir
	}
	return findings, nil
}

func checkFileSystem(mnt mount) Finding {
	f := Finding{Name: "file-system", Found: mnt.kind, Want: "ext4 or xfs", Fix: "put the data directory on a local ext4 or xfs volume"}
	serious := true
	switch mnt.kind {
	case "tmpfs", "ramfs":
		f.Why = "It is held in memory, so a reboot loses every record."
	case "nfs", "nfs4", "cifs", "smb3", "9p":
		f.Why = "On a network file system a lost server hangs the broker, and locks may not hold."
	case "overlay":
		f.Why, serious = "A container's own layer is deleted with the container.", false
	default:
		f.Why, serious = "Preallocation and paced write-back may have no effect on it.", false
	}
	return f.judged(mnt.kind == "ext4" || mnt.kind == "xfs", serious)
}

func checkBarriers(mnt mount) Finding {
	found := mnt.option("on", "nobarrier", "barrier=0")
	return Finding{
		Name: "barriers", Found: found, Want: "on",
		Why: "Without them a sync leaves data in the drive's cache, where a power cut can take it.",
		Fix: "mount -o remount,barrier " + mnt.point + ", and the same in /etc/fstab",
	}.judged(found == "on", true)
}

func checkAccessTimes(mnt mount) Finding {
	found := mnt.option("strictatime", "noatime", "relatime")
	return Finding{
		Name: "access-times", Found: found, Want: "noatime",
		Why: "Reading a segment that has just been written also writes its inode.",
		Fix: "mount -o remount,noatime " + mnt.point + ", and the same in /etc/fstab",
	}.judged(found == "noatime", false)
}

func (m machine) checkReadAhead(mnt mount) Finding {
	f := Finding{
		Name: "read-ahead", Want: fmt.Sprintf("%s%d KiB", atLeast, wantReadAheadKiB),
		Why: "Recovery and consumers that are far behind read long runs, and small requests slow them.",
	}
	for _, queue := range []string{"queue", "../queue"} { // a partition's queue is its disk's
		path := "sys/dev/block/" + mnt.device + "/" + queue + "/read_ahead_kb"
		if n, ok := number(strings.Fields(m.read(path)), 0); ok {
			f.Found = fmt.Sprintf("%d KiB", n)
			f.Fix = fmt.Sprintf("echo %d >/%s, and a udev rule to keep it", wantReadAheadKiB, path)
			return f.judged(n >= wantReadAheadKiB, false)
		}
	}
	return f.judged(false, false)
}
