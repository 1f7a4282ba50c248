package backup

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

// chunkBytes is the size at which a new chunk begins. It bounds what is copied again after a truncation, and how many
// expired records a generation keeps.
const chunkBytes = 64 << 20

// chunk is a run of one partition's batches: the first Size bytes of a file. A later generation may extend the file.
type chunk struct {
	Name     string       `json:"name"`
	Size     int64        `json:"size"`
	Checksum uint32       `json:"checksum"` // unlike a batch's own, it covers offsets and leader epochs
	From     batch.Offset `json:"from"`
	End      batch.Offset `json:"end"`
	Last     fingerprint  `json:"last"`
}

// fingerprint tells a batch from another that has taken its offsets.
type fingerprint struct {
	Offset   batch.Offset `json:"offset"`
	Epoch    int32        `json:"epoch"`
	Checksum uint32       `json:"checksum"`
}

func fingerprintOf(h batch.Header) fingerprint {
	return fingerprint{h.BaseOffset, h.LeaderEpoch, h.Checksum}
}

func (p chunk) path(dir string) string { return filepath.Join(dir, chunksDir, p.Name) }

func (p chunk) lost(dir string) bool {
	info, err := os.Stat(p.path(dir))
	return err != nil || info.Size() < p.Size
}

// endsFile reports whether the chunk may grow. Bytes that follow it may be another generation's.
func (p chunk) endsFile(dir string) bool {
	info, err := os.Stat(p.path(dir))
	return err == nil && info.Size() == p.Size
}

// batches yields the chunks' batches, each valid until the next. If a chunk is damaged, it ends with an error.
func batches(dir string, chunks []chunk, progress *Progress) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for _, p := range chunks {
			more := true
			err := p.read(dir, func(b batch.Batch) bool {
				progress.Bytes.Add(int64(len(b)))
				more = yield(b, nil)
				return more
			})
			if err != nil {
				yield(nil, fmt.Errorf("%s, which holds offsets %d to %d, %w", p.path(dir), p.From, p.End-1, err))
			}
			if err != nil || !more {
				return
			}
		}
	}
}

func (p chunk) read(dir string, visit func(batch.Batch) bool) error {
	f, err := os.Open(p.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("is missing")
	}
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	defer func() { _ = f.Close() }()
	if info, err := f.Stat(); err == nil && info.Size() < p.Size {
		return fmt.Errorf("is cut short: it has %d of its %d bytes", info.Size(), p.Size)
	}
	in, sum := bufio.NewReaderSize(f, 256<<10), uint32(0)
	var b batch.Batch
	for at := int64(0); at < p.Size; at += int64(len(b)) {
		if b, err = readBatch(in, b, p.Size-at); err != nil {
			return fmt.Errorf("is damaged at byte %d: %w", at, err)
		}
		sum = batch.UpdateChecksum(sum, b)
		if !visit(b) {
			return nil
		}
	}
	if sum != p.Checksum {
		return errors.New("is damaged: it fails its checksum")
	}
	return nil
}

func readBatch(in *bufio.Reader, buffer batch.Batch, left int64) (batch.Batch, error) {
	head, err := in.Peek(batch.HeaderSize)
	if err != nil {
		return nil, err
	}
	h, err := batch.ParseHeader(head)
	if err != nil {
		return nil, err
	}
	if h.Size > left {
		return nil, fmt.Errorf("a batch claims %d bytes, and %d are left", h.Size, left)
	}
	b := slices.Grow(buffer[:0], int(h.Size))[:h.Size]
	if _, err = io.ReadFull(in, b); err == nil {
		_, err = b.Verify()
	}
	return b, err
}

// chunkWriter adds batches to a run of chunks.
type chunkWriter struct {
	dir, label string
	chunks     []chunk
	extend     bool // the last chunk may grow
	file       *os.File
	out        *bufio.Writer
}

func (w *chunkWriter) write(b batch.Batch, h batch.Header) (err error) {
	if n := len(w.chunks); n == 0 || !w.extend || w.chunks[n-1].Size >= chunkBytes {
		if err := w.close(); err != nil {
			return err
		}
		name := fmt.Sprintf("%s.%d.%.10s%s", w.label, h.BaseOffset, rand.Text(), chunkSuffix)
		w.chunks, w.extend = append(w.chunks, chunk{Name: name, From: h.BaseOffset}), true
	}
	p := &w.chunks[len(w.chunks)-1]
	if w.file == nil {
		if w.file, err = os.OpenFile(p.path(w.dir), os.O_WRONLY|os.O_CREATE, vfs.FileMode); err != nil {
			return err
		}
		w.out = bufio.NewWriterSize(io.NewOffsetWriter(w.file, p.Size), 256<<10)
	}
	p.Size, p.Checksum, p.End, p.Last = p.Size+h.Size, batch.UpdateChecksum(p.Checksum, b), h.NextOffset(), fingerprintOf(h)
	_, err = w.out.Write(b)
	return err
}

func (w *chunkWriter) close() error {
	if w.file == nil {
		return nil
	}
	f := w.file
	w.file = nil
	return errors.Join(w.out.Flush(), vfs.Datasync(f), f.Close())
}
