//go:build unguarded

package election

const lostTailRule = false
