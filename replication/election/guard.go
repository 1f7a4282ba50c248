//go:build !unguarded

package election

// lostTailRule makes a Tally distrust suspect and damaged voters. It is off only in the build with which the fault
// harness proves that it can find a loss.
const lostTailRule = true
