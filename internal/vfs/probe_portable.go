//go:build !linux || portable

package vfs

import (
	"errors"
	"io"
	"os"
)

// UsesSendfile is false here.
func UsesSendfile(io.Writer) bool { return false }

// Resident cannot be known here.
func Resident(*os.File, int64) (int64, error) { return 0, errors.ErrUnsupported }
