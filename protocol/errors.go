package protocol

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Error is a Kafka error code with a message for the client.
type Error struct {
	Kind    *kerr.Error
	Message string
}

// Errorf makes an Error.
func Errorf(kind *kerr.Error, format string, args ...any) error {
	return &Error{kind, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return e.Kind }
