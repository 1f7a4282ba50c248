package compact

import (
	"encoding/binary"
	"errors"
	"hash/maphash"
	"math/bits"
	"os"

	"millrace/internal/vfs"
)

// digest is a hash that stands for a key. Its seeds are secret and new for each pass, so two keys share one only by
// a chance of 1 in 2^128.
type digest [2]uint64

const (
	// entryBytes is a digest and a record's number, in the scratch file.
	entryBytes = 24
	// bytesPerKey covers the map as it grows, the buffers and the collector's headroom.
	bytesPerKey    = 256
	minBufferBytes = 32 * entryBytes
)

// keys finds the records that a later one supersedes. Records are numbered from 0, as they are added.
type keys struct {
	seeds      [2]maphash.Seed
	memory     int64
	expected   int64 // about how many records there are
	latest     map[digest]int64
	scratch    func() (*os.File, error)
	superseded bitmap

	file    *os.File // nil until the keys outgrow the memory
	size    int64
	buckets []bucket
}

// bucket is the entries of some of the digests, in the order of their records.
type bucket struct {
	chunks []int64 // positions of full buffers in the file
	buffer []byte
}

func newKeys(memory, expected int64, scratch func() (*os.File, error)) *keys {
	return &keys{
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, memory: memory, expected: expected,
		latest: map[digest]int64{}, scratch: scratch, superseded: bitmap{memory: memory / 4, scratch: scratch},
	}
}

func (k *keys) capacity() int64 { return max(k.memory/bytesPerKey, 1) }

func (k *keys) add(key []byte, number int64) error {
	d := digest{maphash.Bytes(k.seeds[0], key), maphash.Bytes(k.seeds[1], key)}
	if k.file != nil {
		return k.spill(d, number)
	}
	if err := k.note(d, number); err != nil || int64(len(k.latest)) < k.capacity() {
		return err
	}
	return k.beginSpilling()
}

func (k *keys) note(d digest, number int64) (err error) {
	if earlier, seen := k.latest[d]; seen {
		err = k.superseded.set(earlier)
	}
	k.latest[d] = number
	return err
}

func (k *keys) beginSpilling() (err error) {
	if k.file, err = k.scratch(); err != nil {
		return err
	}
	k.buckets = make([]bucket, k.expected/k.capacity()+1)
	size := min(max(k.memory/4/int64(len(k.buckets)), minBufferBytes), 256<<10) / entryBytes * entryBytes
	for i := range k.buckets {
		k.buckets[i].buffer = make([]byte, 0, size)
	}
	for d, number := range k.latest {
		if err := k.spill(d, number); err != nil {
			return err
		}
	}
	return nil
}

func (k *keys) spill(d digest, number int64) error {
	i, _ := bits.Mul64(d[0], uint64(len(k.buckets)))
	s := &k.buckets[i]
	for _, word := range [...]uint64{d[0], d[1], uint64(number)} {
		s.buffer = binary.LittleEndian.AppendUint64(s.buffer, word)
	}
	if len(s.buffer) < cap(s.buffer) {
		return nil
	}
	n, err := k.file.Write(s.buffer)
	s.chunks, s.buffer, k.size = append(s.chunks, k.size), s.buffer[:0], k.size+int64(n)
	return err
}

// finish takes the spilled entries, one bucket at a time.
func (k *keys) finish(proceed func() error) error {
	for _, s := range k.buckets {
		clear(k.latest)
		chunk := make([]byte, cap(s.buffer))
		for _, position := range s.chunks {
			if _, err := k.file.ReadAt(chunk, position); err != nil {
				return err
			}
			if err := k.noteAll(chunk); err != nil {
				return err
			}
		}
		if err := errors.Join(k.noteAll(s.buffer), proceed()); err != nil {
			return err
		}
	}
	k.dropEntries()
	return nil
}

func (k *keys) noteAll(entries []byte) error {
	le := binary.LittleEndian
	for ; len(entries) > 0; entries = entries[entryBytes:] {
		if err := k.note(digest{le.Uint64(entries), le.Uint64(entries[8:])}, int64(le.Uint64(entries[16:]))); err != nil {
			return err
		}
	}
	return nil
}

func (k *keys) dropEntries() {
	if k.file != nil {
		_ = k.file.Close() // it is scratch
	}
	k.file, k.buckets, k.latest = nil, nil, nil
}

func (k *keys) close() {
	k.dropEntries()
	k.superseded.close()
}

// bitmap has a bit for each record. Once it outgrows its memory it lies in a mapped scratch file, which the
// kernel can page out. Use it under vfs.CatchFault.
type bitmap struct {
	bits    []byte
	memory  int64
	scratch func() (*os.File, error)
	file    *os.File
}

func (b *bitmap) has(n int64) bool { return n/8 < int64(len(b.bits)) && b.bits[n/8]&(1<<(n%8)) != 0 }

func (b *bitmap) set(n int64) error {
	if n/8 >= int64(len(b.bits)) {
		if err := b.grow(max(n/4, 4096)); err != nil {
			return err
		}
	}
	b.bits[n/8] |= 1 << (n % 8)
	return nil
}

func (b *bitmap) grow(size int64) (err error) {
	old, mapped := b.bits, b.file != nil
	if size <= b.memory {
		b.bits = append(b.bits, make([]byte, size-int64(len(old)))...)
		return nil
	}
	file, from := b.file, int64(len(old))
	if !mapped {
		if file, err = b.scratch(); err != nil {
			return err
		}
		from = 0
	}
	var data []byte
	if err = vfs.Grow(file, from, size); err == nil {
		data, err = vfs.Map(file, int(size))
	}
	switch {
	case err != nil && !mapped:
		return errors.Join(err, file.Close())
	case err != nil:
		return err
	}
	b.bits, b.file = data, file
	if mapped {
		return vfs.Unmap(old)
	}
	copy(data, old)
	return nil
}

func (b *bitmap) close() {
	if b.file != nil {
		_, _ = vfs.Unmap(b.bits), b.file.Close() // it is scratch
	}
}
