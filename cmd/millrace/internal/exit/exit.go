// Package exit decides how the process ends: the exit status for an error, and what signals do.
package exit

import (
	"errors"
	"fmt"
)

// Scripts rely on these: add statuses, and never change what one means.
const (
	Failure   = 1
	Usage     = 2
	Unhealthy = 3

	// These refine exitFailure, for a caller that gives detailedExitFlag.
	Unreachable = 4
	NotFound    = 5
	Denied      = 6
)

// WithStatus returns err with the status that the process is to exit with.
func WithStatus(err error, status int) error { return statusError{err, status} }

// A statusError chooses the exit status.
type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

func Status(err error) int {
	if chosen, ok := errors.AsType[statusError](err); ok {
		return chosen.status
	}
	if errors.As(err, new(UsageError)) {
		return Usage
	}
	return Failure
}

// A UsageError is a fault in how the command was called, which trying again cannot cure.
type UsageError struct{ error }

func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }
