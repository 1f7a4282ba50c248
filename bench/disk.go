package main

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
)

// diskUse describes a data directory, and one topic's share of it.
type diskUse struct {
	allocatedBytes int64 // of everything in the directory
	segments       int   // of the topic
	segmentBytes   int64 // their length
}

// diskUseOf relies on both brokers starting the name of a partition's directory with "TOPIC-".
func diskUseOf(dataDir, topic string) (use diskUse, err error) {
	const blockBytes = 512 // the unit of stat(2)
	err = filepath.Walk(dataDir, func(path string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the broker removed it during the walk
		}
		if err != nil {
			return err
		}
		use.allocatedBytes += info.Sys().(*syscall.Stat_t).Blocks * blockBytes
		if filepath.Ext(path) == ".log" && strings.HasPrefix(filepath.Base(filepath.Dir(path)), topic+"-") {
			use.segments++
			use.segmentBytes += info.Size()
		}
		return nil
	})
	return use, err
}
