package protocol

import "github.com/twmb/franz-go/pkg/kbin"

// BorrowClientID is ClientID without a copy. The string points into the frame, and must not outlive it.
func (r Request) BorrowClientID() string {
	fields := kbin.Reader{Src: r.frame.Bytes}
	return fields.UnsafeString() // empty for null
}
