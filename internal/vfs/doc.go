// Package vfs holds the system calls that storage and the network path need beyond package os.
//
// Linux gets tuned versions. Every other system, and Linux under the build tag "portable", gets
// fallbacks with the same meaning.
//
// Storage makes every change to its files through this package, so that [Calls] can show a disk that hangs, and a
// test can interpose: see vfstest.
package vfs
