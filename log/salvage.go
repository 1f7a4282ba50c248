package log

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

// emptyBatch makes a batch with no records for lost offsets. Consumers skip it, as they do after compaction.
func emptyBatch(from, to batch.Offset, leaderEpoch int32) ([]byte, batch.Header) {
	data := (&kmsg.RecordBatch{
		FirstOffset: int64(from), Length: batch.HeaderSize - 12, PartitionLeaderEpoch: leaderEpoch, Magic: 2,
		LastOffsetDelta: int32(to - from - 1),
		FirstTimestamp:  batch.NoTimestamp, MaxTimestamp: batch.NoTimestamp, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(data[batch.ChecksumStart-4:], batch.UpdateChecksum(0, data[batch.ChecksumStart:]))
	h, _ := batch.ParseHeader(data) // it was just written
	return data, h
}

// Salvage durably builds the log again in an empty directory on the same file system, with empty
// batches for the offsets that are gone, and copies the damaged bytes to another. The old files stay
// as they are. It returns the new synced point. Ordinals count from 0 again.
func (s *DirReport) Salvage(into, aside string) (synced Extent, err error) {
	c := s.compaction
	for i, segment := range s.segments {
		synced = segment.extent
		err := segment.salvage(SegmentPath(into, synced.Start.Offset), aside)
		if err == nil && i < len(s.segments)-1 {
			err = directory(into).writeAnchor(synced)
		}
		if err != nil {
			return synced, err
		}
		if synced.Sparse && synced.Start.Offset >= c.Sparse {
			c.Sparse = synced.End.Offset
		}
	}
	c.Swap = nil
	if c.Sparse > 0 {
		err = c.Store(into)
	}
	return synced, errors.Join(err, vfs.SyncDir(into), vfs.SyncDir(aside))
}

func (s segmentPlan) salvage(path, aside string) error {
	size, _ := sizeOf(s.path) // a missing file has nothing to copy
	if len(s.patches) == 0 && size == s.extent.Size && os.Link(s.path, path) == nil {
		return writeSynced(path, func(*os.File) error { return nil })
	}
	return writeSynced(path, func(out *os.File) error {
		var position, written int64
		for _, p := range s.patches {
			err := copyPart(out, s.path, position, p.position-position)
			if err == nil {
				_, err = out.Write(p.filler)
			}
			if err == nil && p.length > 0 {
				name := fmt.Sprintf("%020d.at-%d", s.extent.Start.Offset, p.position)
				err = writeSynced(filepath.Join(aside, name), func(f *os.File) error { return copyPart(f, s.path, p.position, p.length) })
			}
			if err != nil {
				return err
			}
			position, written = p.position+p.length, written+p.position-position+int64(len(p.filler))
		}
		return copyPart(out, s.path, position, s.extent.Size-written)
	})
}

func writeSynced(path string, write func(*os.File) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, vfs.FileMode)
	if err != nil {
		return err
	}
	return errors.Join(write(f), vfs.Datasync(f), f.Close())
}

func copyPart(out *os.File, path string, position, length int64) error {
	if length == 0 {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	if _, err = f.Seek(position, io.SeekStart); err == nil {
		_, err = io.CopyN(out, f, length)
	}
	return errors.Join(err, f.Close())
}
