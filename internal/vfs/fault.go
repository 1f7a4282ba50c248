package vfs

import (
	"errors"
	"runtime/debug"
)

// ErrFault reports that mapped memory could not be reached: its file shrank, or the disk failed.
var ErrFault = errors.New("memory fault in a mapped file")

// CatchFault runs touch, and turns a memory fault, which would end the process, into ErrFault.
func CatchFault(touch func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = ErrFault
		default:
			panic(cause)
		}
	}()
	return touch()
}
