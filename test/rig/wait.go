package rig

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Poll calls check at every interval until it returns nil. After the timeout it returns check's last error.
func Poll(ctx context.Context, timeout, interval time.Duration, check func() error) error {
	for began := time.Now(); ; {
		err := check()
		if err == nil {
			return nil
		}
		if time.Since(began) > timeout {
			return fmt.Errorf("gave up waiting after %v: %w", timeout, err)
		}
		if cause := Sleep(ctx, interval); cause != nil {
			return errors.Join(cause, err)
		}
	}
}

// Sleep waits for d. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
