package log

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"millrace/internal/pool"
	"millrace/internal/vfs"
	"millrace/log/pagecache"
	"millrace/protocol/batch"
)

// headerWindow is how much a walk reads at once among small batches: two default index intervals.
const headerWindow = 8 << 10

// chunkBytes is the buffer for reading a whole file.
const chunkBytes = 1 << 20

var errPartialBatch = errors.New("the file ends inside a batch")

// walk passes visit each batch header after from, with the extent that precedes it, until visit
// returns false. It returns the extent that precedes the batch at which it stopped.
func (v view) walk(from Extent, visit func(before Extent, h batch.Header) bool) (Extent, error) {
	buf := pool.Get(headerWindow)
	defer buf.Release()
	var window []byte
	for want := int64(batch.HeaderSize); from.Size < v.extent.Size; {
		if len(window) < batch.HeaderSize {
			window = buf.Bytes[:min(want, v.extent.Size-from.Size)]
			// A short read is no error yet: Truncate may have removed batches that this walk never reaches.
			n, err := v.file.ReadAt(window, from.Size)
			if err != nil && !errors.Is(err, io.EOF) {
				return from, err
			}
			window = window[:n]
		}
		h, err := checkHeader(window, from, v.extent.Size)
		if err != nil {
			return from, &CorruptError{v.s.path(), from.Size, err}
		}
		if !visit(from, h) {
			break
		}
		from.add(h, v.extent.LastAppend)
		window = window[min(h.Size, int64(len(window))):]
		// Among large batches read only the headers, so that records stay out of the process.
		want = headerWindow
		if h.Size >= headerWindow/2 {
			want = batch.HeaderSize
		}
	}
	return from, nil
}

func checkHeader(data []byte, before Extent, fileSize int64) (batch.Header, error) {
	h, err := batch.ParseHeader(data)
	switch {
	case err != nil:
		return h, err
	case h.Size > fileSize-before.Size:
		return h, errPartialBatch
	}
	return h, before.checkNext(h)
}

func readAt(f *os.File, p []byte, position int64) error {
	_, err := f.ReadAt(p, position)
	if errors.Is(err, io.EOF) {
		return &CorruptError{f.Name(), position, errPartialBatch}
	}
	return err
}

// verify extends from over the rest of the file. After an error the result covers the batches that passed.
func (r *chunkReader) verify(path string, from Extent, appended int64, check func(batch.Header) error) (Extent, error) {
	for from.Size < r.size {
		h, err := r.next(path, from, check)
		if err != nil {
			return from, err
		}
		from.add(h, appended)
	}
	return from, nil
}

// next checks the batch that follows from.
func (r *chunkReader) next(path string, from Extent, check func(batch.Header) error) (h batch.Header, err error) {
	head, err := r.at(from.Size, batch.HeaderSize)
	if err != nil {
		return h, err
	}
	if h, err = checkHeader(head, from, r.size); err == nil {
		err = check(h)
	}
	if err != nil {
		return h, &CorruptError{path, from.Size, err}
	}
	sum, err := r.checksum(from.Size+batch.ChecksumStart, from.Size+h.Size)
	if err == nil && sum != h.Checksum {
		err = &CorruptError{path, from.Size, fmt.Errorf("the batch at offset %d fails its checksum", h.BaseOffset)}
	}
	return h, err
}

// chunkReader reads a file through one buffer, so a damaged length allocates nothing.
type chunkReader struct {
	file       *os.File
	size       int64
	buf        []byte
	start, end int64             // the part of the file that buf holds
	cold       bool              // the last chunk came from the disk
	pace       func(int64) error // if it is set, pages that were not in the cache are dropped again
}

// at returns bytes from position on: at least want of them, unless the file ends first.
func (r *chunkReader) at(position, want int64) ([]byte, error) {
	if position < r.start || min(position+want, r.size) > r.end {
		r.start, r.end = position, min(position+int64(len(r.buf)), r.size)
		if err := r.fill(min(position+want, r.size)); err != nil {
			return nil, err
		}
	}
	return r.buf[position-r.start : r.end-r.start], nil
}

// fill reads a chunk. A read that fails past the needed position is no error, so that what precedes damage can be used.
func (r *chunkReader) fill(needed int64) error {
	if r.pace != nil {
		if err := r.pace(r.end - r.start); err != nil {
			return err
		}
		// The kernel's own read-ahead makes later chunks look cached.
		r.cold = r.cold || !vfs.Cached(r.file, r.start)
		if r.cold {
			from := max(0, r.start-r.start%vfs.LargestFolio-vfs.LargestFolio)
			defer vfs.Drop(vfs.Range{File: r.file, Position: from, Length: r.end - from})
			r.cold = r.size-r.end > pagecache.KeptBytes
		}
	}
	n, err := r.file.ReadAt(r.buf[:r.end-r.start], r.start)
	r.end = r.start + int64(n)
	switch {
	case r.end >= needed:
		return nil
	case errors.Is(err, io.EOF):
		return &CorruptError{r.file.Name(), r.end, errPartialBatch}
	}
	return err
}

func (r *chunkReader) checksum(from, to int64) (sum uint32, err error) {
	for from < to {
		data, err := r.at(from, 1)
		if err != nil {
			return 0, err
		}
		data = data[:min(int64(len(data)), to-from)]
		sum = batch.UpdateChecksum(sum, data)
		from += int64(len(data))
	}
	return sum, nil
}

// hasWrongLength reports whether a batch passes its checksum with another length than it claims, which
// no checksum covers. It tries the end of the file, and each place where the next offset is written.
func hasWrongLength(path string, position, size int64) bool {
	const lengthAt, lengthEnd = 8, 12
	f, err := os.Open(path)
	if err != nil {
		return false // the truncation reports it
	}
	defer func() { _ = f.Close() }()
	buf := pool.Get(chunkBytes)
	defer buf.Release()
	r := chunkReader{file: f, size: size, buf: buf.Bytes}
	head, err := r.at(position, batch.HeaderSize)
	if err != nil {
		return false
	}
	claimed := position + lengthEnd + int64(binary.BigEndian.Uint32(head[lengthAt:]))
	binary.BigEndian.PutUint32(head[lengthAt:], batch.HeaderSize-lengthEnd)
	h, err := batch.ParseHeader(head)
	if err != nil {
		return false
	}
	next := binary.BigEndian.AppendUint64(nil, uint64(h.NextOffset()))
	sum := batch.UpdateChecksum(0, head[batch.ChecksumStart:batch.HeaderSize])
	for at := position + batch.HeaderSize; at < size; {
		data, err := r.at(at, int64(len(next)))
		if err != nil {
			return false
		}
		if sum == h.Checksum && bytes.HasPrefix(data, next) {
			return at != claimed
		}
		n := bytes.Index(data[1:], next) + 1
		if n == 0 {
			n = max(1, len(data)-len(next)+1) // the next chunk may complete it
		}
		sum, at = batch.UpdateChecksum(sum, data[:n]), at+int64(n)
	}
	return sum == h.Checksum && size != claimed
}
