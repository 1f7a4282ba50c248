//go:build !unguarded

package election

// lostTailRule is off only in the build with which the fault harness proves that it can find a loss.
const lostTailRule = true
