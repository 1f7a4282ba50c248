// Package exit decides how the process ends: the exit status for an error, and what signals do.
package exit

import (
	"errors"
	"fmt"
)

// The exit statuses. Scripts rely on them: add new ones, and never change what one means.
const (
	Failure   = 1
	Usage     = 2
	Unhealthy = 3

	// These replace Failure if --detailed-exit-code is given.
	Unreachable = 4
	NotFound    = 5
	Denied      = 6
)

// WithStatus returns err with the status that the process is to exit with.
func WithStatus(err error, status int) error { return statusError{err, status} }

type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

// Status returns the exit status for an error that is not nil.
func Status(err error) int {
	if chosen, ok := errors.AsType[statusError](err); ok {
		return chosen.status
	}
	if errors.As(err, new(UsageError)) {
		return Usage
	}
	return Failure
}

// A UsageError is a mistake in how the command was called, so a retry would fail too.
type UsageError struct{ error }

// Usagef formats a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }
