package log

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"

	"millrace/internal/pool"
	"millrace/protocol/batch"
)

func (l *Log) noteDamage() error {
	if l.onDamage == nil {
		return nil
	}
	return l.onDamage()
}

// reportCut tells a torn tail from a damaged one, of which so many bytes are left in its segment. A process that dies
// leaves one unfinished write at the most. A lost page cache leaves any mess after flushedSize, but not a batch that is sound in all but
// its length.
func (l *Log) reportCut(keep Extent, left int64, laterSegments int, cause error, flushedSize int64, cacheLost bool) error {
	damaged := keep.Size < flushedSize || !cacheLost && (laterSegments > 0 || left >= batch.HeaderSize && !errors.Is(cause, errCutShort))
	if left >= batch.HeaderSize && hasWrongLength(l.prefix(keep.Start.Offset)+logSuffix, keep.Size, keep.Size+left) {
		damaged, cause = true, errors.Join(cause, errors.New("the batch is whole, and its length field is wrong"))
	}
	event, message := l.logger.Warn, "cutting off a tail that did not reach the disk whole"
	if damaged {
		event, message = l.logger.Error, "cutting off a damaged tail, whose records may have been acknowledged"
	}
	event().AnErr("reason", cause).Int64("endOffset", int64(keep.End.Offset)).Int64("bytes", left).Int("laterSegments", laterSegments).Msg(message)
	if damaged {
		return l.noteDamage()
	}
	return nil
}

// hasWrongLength reports whether a batch passes its checksum with another length than it claims, which
// no checksum covers. It tries the end of the file, and each place where the next offset is written.
func hasWrongLength(path string, position, size int64) bool {
	const lengthAt, lengthEnd = 8, 12
	f, err := os.Open(path)
	if err != nil {
		return false // the cut reports it
	}
	defer func() { _ = f.Close() }()
	buf := pool.Get(1 << 20)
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
