package protocol

import (
	"io"

	"millrace/internal/vfs"
)

// isCopied reports whether a range is read into a reply that has taken so much of its room.
func isCopied(r vfs.Range, taken, room int) bool { return r.Length < copyBelow && taken < room }

// divide leaves a reply's other fields out of room, so in a reply of more than that a few small
// ranges may count as copied that were not.
func divide(records []vfs.Range, room int) (copied, rest int64) {
	for _, r := range records {
		if isCopied(r, int(copied), room) {
			copied += r.Length
		} else {
			rest += r.Length
		}
	}
	return copied, rest
}

// FetchCopies is about how many bytes of the ranges WriteFetchResponse reads into memory, and how many it does not.
func FetchCopies(records []vfs.Range) (copied, rest int64) { return divide(records, MaxCopiedBytes) }

// FetchPaths divides the record bytes that WriteFetchResponse sends into those that go by sendfile
// and those that are copied.
func FetchPaths(conn io.Writer, records []vfs.Range, room int) (sendfile, copied int64) {
	if copied, sendfile = divide(records, room); !vfs.UsesSendfile(conn) {
		return 0, copied + sendfile
	}
	return sendfile, copied
}
