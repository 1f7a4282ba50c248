package vfs

import (
	"strconv"

	"golang.org/x/sys/unix"
)

func inodeOf(path string) (string, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return strconv.FormatUint(stat.Ino, 10), pathError("stat", path, err)
}
