package protocol

import (
	"io"

	"millrace/internal/vfs"
)

// FetchPaths divides the record bytes that WriteFetchResponse sends into those that go by sendfile
// and those that are copied. It leaves a reply's other fields out of room, so in a reply of
// more than that a few small ranges may count as copied that were not.
func FetchPaths(conn io.Writer, records []vfs.Range, room int) (sendfile, copied int64) {
	direct := vfs.UsesSendfile(conn)
	for _, r := range records {
		if direct && (r.Length >= copyBelow || copied >= int64(room)) {
			sendfile += r.Length
		} else {
			copied += r.Length
		}
	}
	return sendfile, copied
}
