package log

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"millrace/internal/pool"
	"millrace/internal/vfs"
	"millrace/log/journal"
	"millrace/protocol/batch"
)

// recovery brings a log's files into a consistent state, before a Log uses them.
type recovery struct {
	Options
	dir      directory
	replayer *journal.Replayer

	// Results, beside the extents.
	compaction Compaction
	noDir      bool // the log has never had a batch
}

// run returns the extents of the segments, of which there is at least one.
func (r *recovery) run() ([]Extent, error) {
	if r.Synced.Size == 0 {
		r.Synced = r.Synced.successor()
	}
	synced := r.Synced
	err := r.replayer.Finish(r.Dir, func() error {
		r.Logger.Error().Msg("a segment or the journal is damaged; records that may have been acknowledged cannot be restored")
		return r.reportDamage()
	})
	if err != nil {
		return nil, err
	}
	r.noDir = synced.End == (Point{}) && isMissing(r.Dir)
	if r.noDir {
		return []Extent{synced}, nil
	}
	if synced.Size == 0 {
		if err := vfs.MkdirAll(r.Dir); err != nil {
			return nil, err
		}
	}
	compactionDamaged, err := r.loadCompaction()
	if err != nil {
		return nil, err
	}
	bases, leftovers, err := r.dir.list()
	if err != nil {
		return nil, err
	}
	at, found := slices.BinarySearch(bases, synced.Start.Offset)
	if !found {
		bases = slices.Insert(bases, at, synced.Start.Offset)
	}
	first := 0
	for first < at && bases[first+1] <= r.Start {
		first++
	}
	finished, rebuilt, err := r.loadFinished(bases[first:at], synced.Start)
	if err != nil {
		return nil, err
	}
	tail, err := r.recoverTail(synced, bases[at+1:])
	if err != nil {
		return nil, err
	}
	if slices.Contains(leftovers, truncatingFile) { // repeat it, or a power cut could still bring the old batches back
		if err := r.dir.truncate(tail[len(tail)-1], nil); err != nil {
			return nil, err
		}
	}
	for _, base := range bases[:first] {
		err = errors.Join(err, removeFiles(r.dir.prefix(base)))
	}
	for _, name := range leftovers {
		err = errors.Join(err, vfs.Remove(r.dir.join(name)))
	}
	for _, extent := range rebuilt {
		r.Logger.Warn().Str("segment", r.dir.segmentPath(extent.Start.Offset)).Msg("rebuilt a missing or damaged anchor")
		err = errors.Join(err, r.dir.writeAnchor(extent))
	}
	if err != nil {
		return nil, err
	}
	extents := slices.Concat(finished, tail)
	return extents, r.restoreCompaction(extents, compactionDamaged)
}

func (r *recovery) reportDamage() error {
	if r.OnDamage == nil {
		return nil
	}
	return r.OnDamage()
}

// isMissing is false for a link to a directory that has gone.
func isMissing(path string) bool {
	_, err := vfs.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// loadCompaction reads the compaction file, and finishes a swap that the last run had committed to.
func (r *recovery) loadCompaction() (damaged bool, err error) {
	r.compaction, err = r.dir.readCompaction()
	if isCorrupt(err) {
		return true, nil
	}
	swap := r.compaction.Swap
	if swap == nil {
		return false, err
	}
	r.compaction.Swap = nil
	// The compaction file may be only in the page cache, and the old indexes must not outlive their segment.
	if err := errors.Join(removeDerived(r.dir.prefix(swap.Start.Offset)), r.dir.sync()); err != nil {
		return false, err
	}
	if err := r.dir.swap(*swap); err != nil {
		return false, err
	}
	return false, r.compaction.Store(r.Dir)
}

// restoreCompaction rebuilds a lost compaction file from the extents. Its passes are gone, so tombstones stay longer.
func (r *recovery) restoreCompaction(extents []Extent, damaged bool) error {
	for _, e := range extents {
		if e.Sparse && e.Start.Offset >= r.compaction.Sparse {
			r.compaction.Sparse, damaged = e.End.Offset, true
		}
	}
	if !damaged {
		return nil
	}
	r.Logger.Warn().Str("file", r.dir.join(compactionFile)).Msg("rebuilt a missing or damaged record of compaction")
	if err := r.compaction.Store(r.Dir); !vfs.IsFull(err) {
		return err
	}
	return nil
}

// loadFinished describes the segments before the synced one. It goes from the newest to the oldest,
// because a segment that has lost its anchor takes its ordinals from its successor. The caller
// stores the rebuilt anchors once the whole log has proved intact.
func (r *recovery) loadFinished(bases []batch.Offset, end Point) (extents, rebuilt []Extent, err error) {
	extents = make([]Extent, len(bases))
	for i, base := range slices.Backward(bases) {
		path := r.dir.segmentPath(base)
		info, err := vfs.Stat(path)
		if err != nil {
			return nil, nil, err
		}
		extent, err := r.dir.readAnchor(base)
		if err != nil || extent.Start.Offset != base || extent.End != end {
			if extent, err = r.rebuildAnchor(base, end); err != nil {
				return nil, nil, err
			}
			rebuilt = append(rebuilt, extent)
		}
		if info.Size() != extent.Size {
			return nil, nil, wrongSize(path, info.Size(), extent.Size)
		}
		freeReserved(path, info)
		extents[i], end = extent, extent.Start
	}
	return extents, rebuilt, nil
}

func wrongSize(path string, size, synced int64) error {
	return &CorruptError{path, min(size, synced), fmt.Errorf("it has %d bytes, and had %d when it was synced", size, synced)}
}

func (r *recovery) rebuildAnchor(base batch.Offset, end Point) (Extent, error) {
	path := r.dir.segmentPath(base)
	extent, err := r.verify(path, Extent{End: Point{Offset: base}}.successor())
	if err != nil {
		return extent, err
	}
	if extent.End.Offset != end.Offset {
		return extent, &CorruptError{path, extent.Size, fmt.Errorf(
			"it ends before offset %d and the next segment starts at %d", extent.End.Offset, end.Offset)}
	}
	extent.Start.Ordinal, extent.End = end.Ordinal-extent.End.Ordinal, end
	return extent, nil
}

// recoverTail checks all that follows the synced point, and truncates it at the first bad batch or gap.
func (r *recovery) recoverTail(extent Extent, later []batch.Offset) (extents []Extent, err error) {
	for {
		path := r.dir.segmentPath(extent.Start.Offset)
		flushedSize := r.replayer.TakeRestored(path)
		size, err := fileSize(path)
		switch {
		case err != nil:
			return nil, err
		case size < extent.Size:
			return nil, wrongSize(path, size, extent.Size)
		case size > extent.Size:
			if r.Reread {
				err = dropCachedPages(path)
			}
			if err == nil {
				extent, err = r.verify(path, extent)
			}
		}
		extents = append(extents, extent)
		if err != nil && !isCorrupt(err) {
			return nil, err
		}
		if err == nil && len(later) == 0 {
			return extents, nil
		}
		if err == nil && later[0] != extent.End.Offset {
			err = fmt.Errorf("%s ends before offset %d and the next segment starts at %d", path, extent.End.Offset, later[0])
		}
		if err != nil {
			if err := r.reportTruncation(extent, size-extent.Size, len(later), err, flushedSize); err != nil {
				return nil, err
			}
			return extents, r.dir.truncate(extent, later)
		}
		extent, later = extent.successor(), later[1:]
	}
}

// verify extends from over the rest of a file, checking every byte. On a CorruptError the result
// covers the intact batches that precede the damage.
func (r *recovery) verify(path string, from Extent) (Extent, error) {
	from.Sparse = from.Sparse || from.Start.Offset < r.compaction.Sparse
	f, err := os.Open(path)
	if err != nil {
		return from, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return from, err
	}
	buf := pool.Get(chunkBytes)
	defer buf.Release()
	reader := chunkReader{file: f, size: info.Size(), buf: buf.Bytes}
	return reader.verify(path, from, info.ModTime().UnixMilli(), func(batch.Header) error { return nil })
}

// reportTruncation tells a torn tail from a damaged one, which it reports. left is how many bytes follow keep in its
// segment. A process that dies leaves at most one unfinished write. A lost page cache can leave anything after
// flushedSize, except a batch that is intact in all but its length.
func (r *recovery) reportTruncation(keep Extent, left int64, laterSegments int, cause error, flushedSize int64) error {
	unfinishedWrite := laterSegments == 0 && (left < batch.HeaderSize || errors.Is(cause, errPartialBatch))
	damaged := keep.Size < flushedSize || !r.Reread && !unfinishedWrite
	if left >= batch.HeaderSize && hasWrongLength(r.dir.segmentPath(keep.Start.Offset), keep.Size, keep.Size+left) {
		damaged, cause = true, errors.Join(cause, errors.New("the batch is whole, and its length field is wrong"))
	}
	event, message := r.Logger.Warn, "cutting off a tail that did not reach the disk whole"
	if damaged {
		event, message = r.Logger.Error, "cutting off a damaged tail, whose records may have been acknowledged"
	}
	event().AnErr("reason", cause).Int64("endOffset", int64(keep.End.Offset)).Int64("bytes", left).
		Int("laterSegments", laterSegments).Msg(message)
	if damaged {
		return r.reportDamage()
	}
	return nil
}

// dropCachedPages makes the next read of a file come from the disk.
func dropCachedPages(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	_ = vfs.Datasync(f) // that read finds missing whatever cannot be written
	vfs.Evict(f)
	return f.Close()
}

// fileSize treats a missing file as empty, since an empty segment may never have been synced. It calls freeReserved.
func fileSize(path string) (int64, error) {
	info, err := vfs.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	freeReserved(path, info)
	return info.Size(), nil
}

// freeReserved frees the blocks that a crash has left reserved past a file's end.
func freeReserved(path string, info os.FileInfo) {
	if vfs.Allocated(info) > info.Size()+minReserveBytes/2 && vfs.TruncatePath(path, info.Size()) == nil {
		_ = os.Chtimes(path, time.Time{}, info.ModTime()) // recovery takes it for the time of the last append
	}
}
