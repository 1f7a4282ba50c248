//go:build unguarded

package replication

const lostTailRule = false
