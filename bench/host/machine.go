package host

import (
	"cmp"
	"os"
	"runtime"
	"strings"
)

const unknown = "unknown"

// Machine is what a reader needs to know to judge a figure. Text that cannot be found out reads
// "unknown".
type Machine struct {
	CPU               string
	Cores             int
	MemoryBytes       int64
	Kernel            string
	FileSystem        string
	CongestionControl string // of the caller's network namespace
	LoadAverage       string // over the last minute
}

// Describe inspects the machine, and the file system that holds dir, an absolute path free of
// symbolic links.
func Describe(dir string) (Machine, error) {
	memory, err := sizeField("/proc/meminfo", "MemTotal")
	if err != nil {
		return Machine{}, err
	}
	model, _ := field("/proc/cpuinfo", "model name") // absent on arm64
	mounts, _ := os.ReadFile("/proc/self/mounts")
	return Machine{
		CPU:               cmp.Or(model, runtime.GOARCH),
		Cores:             runtime.NumCPU(),
		MemoryBytes:       memory,
		Kernel:            firstWord("/proc/sys/kernel/osrelease"),
		FileSystem:        fileSystemOf(dir, string(mounts)),
		CongestionControl: firstWord("/proc/sys/net/ipv4/tcp_congestion_control"),
		LoadAverage:       firstWord("/proc/loadavg"),
	}, nil
}

func firstWord(path string) string {
	text, _ := os.ReadFile(path)
	word, _, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
	return cmp.Or(word, unknown)
}

// fileSystemOf picks the deepest mount above dir, and of equals the last, which hides the others.
func fileSystemOf(dir, mounts string) string {
	kind, deepest := unknown, 0
	for line := range strings.Lines(mounts) {
		fields := strings.Fields(line)
		if len(fields) < 3 {
			continue
		}
		point := strings.TrimSuffix(fields[1], "/") + "/"
		if strings.HasPrefix(dir+"/", point) && len(point) >= deepest {
			kind, deepest = fields[2], len(point)
		}
	}
	return kind
}
