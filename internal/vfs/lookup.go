package vfs

import "os"

// Stat is [os.Stat], as a call that [Calls] follows.
func Stat(path string) (os.FileInfo, error) {
	defer begin(path, false).end()
	return os.Stat(path)
}

// Lstat is [os.Lstat], as a call that [Calls] follows.
func Lstat(path string) (os.FileInfo, error) {
	defer begin(path, false).end()
	return os.Lstat(path)
}

// ReadDir is [os.ReadDir], as a call that [Calls] follows.
func ReadDir(path string) ([]os.DirEntry, error) {
	defer begin(path, false).end()
	return os.ReadDir(path)
}
