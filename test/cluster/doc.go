// Package cluster tests clusters of real broker processes through real clients, on Linux.
//
// The scenarios with small disks and power cuts mount file systems in a mount namespace of their
// own, which needs root. Without it the first are skipped, and a power cut is imitated.
package cluster
