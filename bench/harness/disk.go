package harness

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"millrace/bench/host"
)

// DiskUse describes a data directory, and one topic's share of it.
type DiskUse struct {
	AllocatedBytes int64 // of everything in the directory
	Segments       int   // of the topic
	SegmentBytes   int64 // their length
	DeletedRecords int64 // before the first segment of each partition
}

// DiskUseOf walks a data directory of Millrace or Kafka.
func DiskUseOf(dataDir, topic string) (use DiskUse, err error) {
	const blockBytes = 512 // the unit of stat(2)
	var partition string   // files come in the order of their names, which for segments are their first offsets
	err = eachFile(dataDir, func(path string, info fs.FileInfo) error {
		use.AllocatedBytes += info.Sys().(*syscall.Stat_t).Blocks * blockBytes
		if !isSegmentOf(topic, path) {
			return nil
		}
		use.Segments++
		use.SegmentBytes += info.Size()
		first, err := strconv.ParseInt(strings.TrimSuffix(info.Name(), ".log"), 10, 64)
		if err == nil && filepath.Dir(path) != partition { // a prepared segment has no offset yet
			partition = filepath.Dir(path)
			use.DeletedRecords += first
		}
		return nil
	})
	return use, err
}

// EvictTopic drops a topic's records from the page cache. It leaves each file's last page, which the next append needs.
func EvictTopic(dataDir, topic string) error {
	return eachFile(dataDir, func(path string, info fs.FileInfo) error {
		if length := info.Size() - int64(os.Getpagesize()); length > 0 && isSegmentOf(topic, path) {
			return host.Evict(path, length)
		}
		return nil
	})
}

// eachFile passes over files that the broker removes meanwhile.
func eachFile(dir string, visit func(path string, info fs.FileInfo) error) error {
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			err = visit(path, info)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

// isSegmentOf relies on both brokers starting the name of a partition's directory with "TOPIC-".
func isSegmentOf(topic, path string) bool {
	return filepath.Ext(path) == ".log" && strings.HasPrefix(filepath.Base(filepath.Dir(path)), topic+"-")
}
