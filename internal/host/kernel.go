package host

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	// 10,000 partitions fit in leastOpenFiles. The rest is room for connections.
	wantOpenFiles, leastOpenFiles = 131072, 20000
	wantLockedBytes               = 256 << 20
	defaultMapCount               = 65530
	// Up to here the kernel still much prefers dropping cached pages to swapping.
	mildSwappiness = 10

	byScript = "tune-host.sh apply, or "
	byUnit   = " in the systemd unit, or tune-host.sh apply and a new login"
)

type bound string

const (
	exactly bound = ""
	atLeast bound = "at least "
	atMost  bound = "at most "
)

func (b bound) holds(found, target int64) bool {
	return found == target || b == atLeast && found > target || b == atMost && found < target
}

// A sysctl is judged by the last number of its value, which for a TCP buffer is the ceiling.
type sysctl struct {
	name   string
	bound  bound
	target int64
	why    string
}

var sysctls = []sysctl{
	{"vm.swappiness", exactly, 1, "A higher value swaps the broker out to keep cached files; 0 can have it killed while swap is free."},
	{"vm.dirty_background_ratio", atMost, 5, "Write-back that starts late comes in bursts, which delay reads and syncs."},
	{"vm.dirty_ratio", atLeast, 40, "The kernel pauses writers as dirty pages near this share of memory."},
	{"vm.max_map_count", atLeast, 262144, "Indexes are mapped into memory, and a process that runs out of maps cannot allocate."},
	{"fs.file-max", atLeast, 1048576, "Every process on the host shares this many open files."},
	{"net.core.somaxconn", atLeast, 4096, "Clients reconnect all at once after a restart, and a short queue drops them."},
	{"net.ipv4.tcp_rmem", atLeast, 16777216, "The largest receive buffer caps what a distant producer or leader can send."},
	{"net.ipv4.tcp_wmem", atLeast, 16777216, "The largest send buffer caps what a distant consumer or follower can fetch."},
}

func (m machine) sysctl(name string) []string {
	return strings.Fields(m.read("proc/sys/" + strings.ReplaceAll(name, ".", "/")))
}

func (m machine) checkSysctl(s sysctl) Finding {
	target := strconv.FormatInt(s.target, 10)
	f := Finding{Name: s.name, Want: string(s.bound) + target, Why: s.why}
	words := m.sysctl(s.name)
	last := max(len(words)-1, 0)
	n, ok := number(words, last)
	if !ok {
		return f.judged(false, false)
	}
	f.Found = words[last]
	if stem, isRatio := strings.CutSuffix(s.name, "_ratio"); isRatio && n == 0 {
		if bytes, _ := number(m.sysctl(stem+"_bytes"), 0); bytes > 0 {
			n, f.Found = m.shareOfMemory(bytes)
		}
	}
	words[last] = target
	f.Fix = fmt.Sprintf("%ssysctl -w '%s=%s'", byScript, s.name, strings.Join(words, " "))
	serious := s.name == "vm.swappiness" && n > mildSwappiness && m.swaps() ||
		s.name == "vm.max_map_count" && n < defaultMapCount
	return f.judged(s.bound.holds(n, s.target), serious)
}

// shareOfMemory is for a threshold that was set in bytes, which makes its ratio read as 0.
func (m machine) shareOfMemory(bytes int64) (percent int64, found string) {
	kibibytes, _ := number(m.row("proc/meminfo", "MemTotal:"), 0)
	if kibibytes == 0 {
		return 0, ""
	}
	percent = bytes / 1024 * 100 / kibibytes
	return percent, fmt.Sprintf("%d (set as %d bytes)", percent, bytes)
}

func (m machine) swaps() bool {
	kibibytes, _ := number(m.row("proc/meminfo", "SwapTotal:"), 0)
	return kibibytes > 0
}

// limit reads the soft (0) or hard (1) column of a resource limit.
func (m machine) limit(name string, column int) (n int64, found string) {
	words := m.row("proc/self/limits", name)
	n, ok := number(words, column)
	if !ok {
		return 0, ""
	}
	return n, words[column]
}

// checkOpenFiles looks at the hard limit, since Go raises the soft one to it.
func (m machine) checkOpenFiles() Finding {
	n, found := m.limit("Max open files", 1)
	return Finding{
		Name: "limit.nofile", Found: found, Want: fmt.Sprintf("%s%d", atLeast, wantOpenFiles),
		Why: "Each connection and each open segment takes a descriptor.",
		Fix: fmt.Sprintf("LimitNOFILE=%d%s", wantOpenFiles, byUnit),
	}.judged(n >= wantOpenFiles, n < leastOpenFiles)
}

func (m machine) checkLockedMemory() Finding {
	n, found := m.limit("Max locked memory", 0)
	return Finding{
		Name: "limit.memlock", Found: found, Want: fmt.Sprintf("%s%d", atLeast, wantLockedBytes),
		Why: "An index page that is not locked in memory can make a produce wait for the disk.",
		Fix: fmt.Sprintf("LimitMEMLOCK=%d%s", wantLockedBytes, byUnit),
	}.judged(n >= wantLockedBytes, false)
}

func (m machine) checkHugePages() Finding {
	const path = "sys/kernel/mm/transparent_hugepage/enabled"
	_, rest, _ := strings.Cut(m.read(path), "[")
	mode, _, _ := strings.Cut(rest, "]")
	return Finding{
		Name: "huge-pages", Found: mode, Want: "madvise or never",
		Why: "Making huge pages for every process causes pauses, and takes memory from the page cache.",
		Fix: "echo madvise >/" + path + ", and boot with transparent_hugepage=madvise",
	}.judged(mode != "always", false)
}
