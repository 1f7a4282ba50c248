package statedb

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
)

func TestFullDiskThatBoltReportsAsTextIsTypedAndHintedOnce(t *testing.T) {
	err := transact("state.db", func() error { return errors.New("file sync error: " + syscall.ENOSPC.Error()) })
	err = WithHint(fmt.Errorf("write: %w", WithHint(err)))
	want := "write: file sync error: " + syscall.ENOSPC.Error() + "; free some disk space"
	if !errors.Is(err, syscall.ENOSPC) || err.Error() != want {
		t.Fatalf("got %v", err)
	}
}
