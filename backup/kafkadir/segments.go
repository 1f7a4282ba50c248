package kafkadir

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"millrace/protocol/batch"
)

const (
	// Offsets and leader epochs lie outside a batch's checksum. Past these, they are taken for damage.
	maxOffset      batch.Offset = 1 << 62
	maxLeaderEpoch              = 1 << 30

	frameBytes = 12 // the offset and the length, with which an entry of any format begins
	magicAt    = 16
	readBytes  = 256 << 10
	maxFaults  = 5 // that are spelled out for one log
)

var errCutShort = errors.New("a batch is cut short")

type segment struct {
	path string
	base batch.Offset
}

// listSegments returns a log's segments in order, and the files that show others to be absent.
func listSegments(dir string) (segments []segment, faults []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		digits, suffix, _ := strings.Cut(entry.Name(), ".")
		path := filepath.Join(dir, entry.Name())
		base, err := strconv.ParseUint(digits, 10, 62)
		switch {
		case err != nil || len(digits) != 20:
		case suffix == "log":
			segments = append(segments, segment{path, batch.Offset(base)})
		case suffix == "log.swap":
			faults = append(faults, fmt.Sprintf("%s is from a compaction that Kafka did not finish, "+
				"and records that only it holds would be missed; start Kafka and stop it again", path))
		case suffix == "index" && !exists(filepath.Join(dir, digits+".log")):
			faults = append(faults, fmt.Sprintf("%s has no segment beside it, so the records that began at offset %d would be missed",
				path, base))
		}
	}
	return segments, faults, err
}

// walk is one pass over a log. It goes on after damage, and says which offsets that cost.
type walk struct {
	start     batch.Offset // faults below it cost nothing
	knownEnd  batch.Offset // Kafka's checkpoints say that the log reaches this far
	compacted bool         // gaps are not damage
	crashed   bool         // the last write may be cut short

	next   batch.Offset
	cause  string // of the gap that begins at next
	zeros  string // says where a closed segment ends in zeros, which no compaction leaves
	faults []string
	more   int    // faults past maxFaults
	torn   string // describes a last write that was cut short
}

type visitor func(batch.Batch, batch.Header) error

// run gives visit each sound batch, in memory that the next one reuses. Damage is not an error.
func (w *walk) run(segments []segment, visit visitor) error {
	if len(segments) > 0 {
		w.next = segments[0].base
	}
	r := &entryReader{in: bufio.NewReaderSize(nil, readBytes)}
	for i, s := range segments {
		limit := maxOffset
		if i+1 < len(segments) {
			limit = segments[i+1].base
		}
		if err := w.readSegment(r, s, limit, visit); err != nil {
			return err
		}
	}
	if len(segments) > 0 && segments[len(segments)-1].base > w.next {
		w.skipTo(segments[len(segments)-1].base)
	}
	switch {
	case w.cause != "":
		w.fault("%s; the records from offset %d on would be missed", w.cause, max(w.next, w.start))
	case w.knownEnd > max(w.next, w.start):
		w.cause = "its files end before the offset that Kafka noted as written"
		w.skipTo(w.knownEnd)
	}
	w.next = max(w.next, w.knownEnd, w.start)
	if w.more > 0 {
		w.faults = append(w.faults, fmt.Sprintf("it has %d more such faults", w.more))
	}
	return nil
}

func (w *walk) readSegment(r *entryReader, s segment, limit batch.Offset, visit visitor) error {
	f, err := os.Open(s.path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	r.in.Reset(f)
	for r.left = info.Size(); r.left > 0; {
		position := info.Size() - r.left
		b, damage, err := r.read()
		if err != nil {
			return fmt.Errorf("cannot read %s: %w", s.path, err)
		}
		var h batch.Header
		if b != nil {
			h, damage = check(b, max(w.next, s.base), limit)
		}
		switch {
		case errors.Is(damage, errCutShort) && w.crashed && limit == maxOffset && w.next >= w.knownEnd && w.cause == "":
			w.torn = fmt.Sprintf("the last %d bytes of %s are a write that Kafka did not finish, and would itself discard",
				info.Size()-position, s.path)
		case damage != nil && w.cause == "":
			w.cause = fmt.Sprintf("%s at byte %d: %v", s.path, position, damage)
		case damage == nil && b == nil && limit != maxOffset:
			w.zeros = fmt.Sprintf("%s at byte %d: the rest is zeros", s.path, position)
		case damage == nil && b != nil:
			w.skipTo(h.BaseOffset)
			w.next = h.NextOffset()
			if w.next > w.start {
				if err := visit(b, h); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func check(b batch.Batch, from, limit batch.Offset) (batch.Header, error) {
	h, err := b.Verify()
	switch {
	case errors.Is(err, batch.ErrOldFormat) && crc32.ChecksumIEEE(b[magicAt:]) == binary.BigEndian.Uint32(b[frameBytes:]):
		return h, fmt.Errorf("records in message format %d, from before Kafka 0.11, which only MirrorMaker 2 can bring over", b[magicAt])
	case errors.Is(err, batch.ErrOldFormat):
		return h, batch.ErrCorrupt
	case err != nil:
		return h, err
	case h.BaseOffset < from || h.BaseOffset >= limit || h.LastOffsetDelta < 0 || h.NextOffset() > limit:
		return h, fmt.Errorf("a batch claims offset %d, which is out of order", h.BaseOffset)
	case h.LeaderEpoch > maxLeaderEpoch:
		return h, fmt.Errorf("a batch claims leader epoch %d", h.LeaderEpoch)
	}
	return h, nil
}

// skipTo accounts for the offsets between the last sound batch and this one.
func (w *walk) skipTo(offset batch.Offset) {
	from := max(w.next, w.start)
	switch {
	case offset <= from && offset > w.start && w.cause != "":
		w.fault("%s; whatever lies between there and offset %d would be missed", w.cause, offset)
	case offset <= from:
	case w.cause != "" || w.zeros != "":
		w.fault("%s; offsets %d to %d would be missed", cmp.Or(w.cause, w.zeros), from, offset-1)
	case !w.compacted:
		w.fault("a segment is missing or cut short; offsets %d to %d would be missed", from, offset-1)
	}
	w.next, w.cause, w.zeros = offset, "", ""
}

func (w *walk) fault(format string, args ...any) {
	if len(w.faults) < maxFaults {
		w.faults = append(w.faults, fmt.Sprintf(format, args...))
	} else {
		w.more++
	}
}

// entryReader splits a file into entries by their lengths.
type entryReader struct {
	in     *bufio.Reader
	left   int64
	buffer []byte
}

// read returns an entry that has yet to be checked. Without one, nothing is left to read: either
// the file is damaged, or the rest is the zeros that preallocation leaves.
func (r *entryReader) read() (entry batch.Batch, damage, err error) {
	frame, err := r.in.Peek(int(min(frameBytes, r.left)))
	if err != nil {
		return nil, nil, err
	}
	left := r.left
	r.left = 0
	if len(frame) < frameBytes {
		return nil, errCutShort, nil
	}
	size := frameBytes + int64(int32(binary.BigEndian.Uint32(frame[8:])))
	switch {
	case size > left:
		r.buffer = slices.Grow(r.buffer[:0], int(left))[:left]
		if _, err := io.ReadFull(r.in, r.buffer); err != nil || isTorn(r.buffer) {
			return nil, errCutShort, err
		}
		return nil, fmt.Errorf("%w: its length is %d", batch.ErrCorrupt, size-frameBytes), nil
	case size <= magicAt:
		if zeros, err := r.onlyZeros(); zeros || err != nil {
			return nil, nil, err
		}
		return nil, fmt.Errorf("%w: its length is %d", batch.ErrCorrupt, size-frameBytes), nil
	}
	r.left, r.buffer = left-size, slices.Grow(r.buffer[:0], int(size))[:size]
	_, err = io.ReadFull(r.in, r.buffer)
	return r.buffer, nil, err
}

// isTorn tells a batch that lacks its end from a whole one whose length is damaged, by whether its
// checksum holds at the end of the file or where the next offset begins.
func isTorn(rest []byte) bool {
	h, err := batch.ParseHeader(rest)
	if err != nil {
		return true
	}
	next := binary.BigEndian.AppendUint64(nil, uint64(h.NextOffset()))
	sum := batch.UpdateChecksum(0, rest[batch.ChecksumStart:batch.HeaderSize])
	for rest = rest[batch.HeaderSize:]; sum != h.Checksum && len(rest) > 0; {
		step := len(rest)
		if i := bytes.Index(rest[1:], next); i >= 0 {
			step = i + 1
		}
		sum, rest = batch.UpdateChecksum(sum, rest[:step]), rest[step:]
	}
	return sum != h.Checksum
}

func (r *entryReader) onlyZeros() (bool, error) {
	for {
		c, err := r.in.ReadByte()
		if errors.Is(err, io.EOF) {
			return true, nil
		} else if err != nil || c != 0 {
			return false, err
		}
	}
}
