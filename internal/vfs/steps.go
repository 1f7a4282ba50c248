package vfs

import (
	"io"
	"iter"
)

// Pacer spaces out work that can wait.
type Pacer interface {
	// Stepped follows each step, and returns when the next may begin.
	Stepped(bytes int64)
}

// StepBytes take under a tenth of a millisecond to read ahead, or to send.
const StepBytes = 128 << 10

// Steps divides a range at the multiples of a size. It calls the pacer, if there is one, after each part.
func (r Range) Steps(size int64) iter.Seq[Range] {
	return func(yield func(Range) bool) {
		for at, end := r.Position, r.Position+r.Length; at < end; {
			step := Range{File: r.File, Position: at, Length: min(size-at%size, end-at)}
			at += step.Length
			if !yield(step) {
				return
			}
			if r.Pacer != nil {
				r.Pacer.Stepped(min(step.Length, StepBytes))
			}
		}
	}
}

// Send writes head and then a file range to conn. On a socket the range goes by sendfile, at an
// explicit position, so any number of senders may share the file.
func Send(conn io.Writer, head []byte, r Range) error {
	if r.Pacer == nil || r.Length == 0 {
		return send(conn, head, r)
	}
	for step := range r.Steps(StepBytes) {
		if err := send(conn, head, step); err != nil {
			return err
		}
		head = nil
	}
	return nil
}

// LargestFolio is the most that the kernel caches as one piece. It drops none that a range covers only in part.
const LargestFolio = 2 << 20
