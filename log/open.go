package log

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rs/zerolog"

	"millrace/index"
	"millrace/internal/sealed"
	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

// Options configure Open.
type Options struct {
	Dir    string
	Disk   *Disk // nil leaves the page cache to the kernel
	Limits Limits
	Synced Extent       // the last result of Sync that the caller stored; zero for a new log
	Start  batch.Offset // segments wholly below this were being deleted, and may go
	Reread bool         // check the tail as the disk has it: after a failed sync the page cache may hold more
	// OnDamage, if set, is called before Open cuts off something that no crash explains, and that may have been
	// acknowledged. Afterwards nothing shows it, so the caller notes it durably first.
	OnDamage func() error
	Logger   zerolog.Logger
}

// Open recovers a log, or starts an empty one. That gets its directory with its first batch, and the directory's
// parent must exist by then.
func Open(options Options) (*Log, error) {
	l := &Log{dir: options.Dir, disk: options.Disk, logger: options.Logger, onDamage: options.OnDamage}
	defer func() { l.onDamage = nil }() // it would keep the caller's state alive
	if l.mu.limits = options.Limits; l.disk == nil {
		l.disk = newDisk(new(Cache))
	}
	synced := options.Synced
	if synced.Size == 0 {
		synced = synced.successor()
	}
	err := l.disk.replay.finish(l.dir, func() error {
		l.logger.Error().Msg("a segment or the journal is damaged; records that may have been acknowledged cannot be restored")
		return l.noteDamage()
	})
	if err != nil {
		return nil, err
	}
	if synced.End == (Point{}) && isMissing(l.dir) {
		l.needsDir, l.mu.synced, l.mu.segments = true, synced, []*segment{l.newSegment(synced)}
		return l, nil
	}
	if synced.Size == 0 {
		if err := vfs.MkdirAll(l.dir); err != nil {
			return nil, err
		}
	}
	l.onDisk = l.disk.holds(l.dir)
	compactionDamaged, err := l.loadCompaction()
	if err != nil {
		return nil, err
	}
	bases, strays, err := listSegments(l.dir)
	if err != nil {
		return nil, err
	}
	at, found := slices.BinarySearch(bases, synced.Start.Offset)
	if !found {
		bases = slices.Insert(bases, at, synced.Start.Offset)
	}
	first := 0
	for first < at && bases[first+1] <= options.Start {
		first++
	}
	finished, rebuilt, err := l.loadFinished(bases[first:at], synced.Start)
	if err != nil {
		return nil, err
	}
	tail, err := l.recoverTail(synced, bases[at+1:], options.Reread)
	if err != nil {
		return nil, err
	}
	if slices.Contains(strays, cutMark) { // or a power cut could yet bring back what this Open has not seen
		if err := l.cut(tail[len(tail)-1], nil); err != nil {
			return nil, err
		}
	}
	for _, base := range bases[:first] {
		err = errors.Join(err, removeFiles(l.prefix(base)))
	}
	for _, name := range strays {
		err = errors.Join(err, vfs.Remove(filepath.Join(l.dir, name)))
	}
	for _, extent := range rebuilt {
		l.logger.Warn().Str("segment", l.prefix(extent.Start.Offset)+logSuffix).Msg("rebuilt a missing or damaged anchor")
		err = errors.Join(err, l.writeAnchor(extent))
	}
	if err != nil {
		return nil, err
	}
	l.mu.synced = synced
	for _, extent := range append(finished, tail...) {
		l.mu.segments = append(l.mu.segments, l.newSegment(extent))
	}
	if err := l.restoreCompaction(compactionDamaged); err != nil {
		return nil, err
	}
	return l, nil
}

// isMissing is false for a link to a directory that has gone.
func isMissing(path string) bool {
	_, err := vfs.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// listSegments returns the base offsets of the .log files in order, and the names of derived files
// that an interrupted write or deletion left behind.
func listSegments(dir string) (bases []batch.Offset, strays []string, err error) {
	entries, err := vfs.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // Open goes on to find the synced segment missing
		return nil, nil, err
	}
	names := make(map[string]bool, len(entries))
	for _, entry := range entries {
		names[entry.Name()] = true
	}
	for _, entry := range entries {
		digits, suffix, _ := strings.Cut(entry.Name(), ".")
		if digits == spareName {
			strays = append(strays, entry.Name())
		}
		base, err := strconv.ParseUint(digits, 10, 63)
		if err != nil || len(digits) != 20 {
			continue
		}
		switch "." + suffix {
		case logSuffix:
			bases = append(bases, batch.Offset(base))
		case anchorSuffix + vfs.TempSuffix, cleanedSuffix:
			strays = append(strays, entry.Name())
		case anchorSuffix, index.OffsetSuffix, index.TimeSuffix:
			if !names[digits+logSuffix] {
				strays = append(strays, entry.Name())
			}
		}
	}
	return bases, strays, nil
}

// loadFinished describes the segments before the synced one. It goes from the newest to the oldest,
// because a segment that has lost its anchor takes its ordinals from its successor. It writes
// nothing, and leaves the rebuilt anchors to be stored once the whole log has proved sound.
func (l *Log) loadFinished(bases []batch.Offset, end Point) (extents, rebuilt []Extent, err error) {
	extents = make([]Extent, len(bases))
	for i, base := range slices.Backward(bases) {
		path := l.prefix(base) + logSuffix
		info, err := vfs.Stat(path)
		if err != nil {
			return nil, nil, err
		}
		extent, err := l.readAnchor(base)
		if err != nil || extent.Start.Offset != base || extent.End != end {
			if extent, err = l.rebuildAnchor(base, end); err != nil {
				return nil, nil, err
			}
			rebuilt = append(rebuilt, extent)
		}
		if info.Size() != extent.Size {
			return nil, nil, wrongSize(path, info.Size(), extent.Size)
		}
		freeLeftovers(path, info)
		extents[i], end = extent, extent.Start
	}
	return extents, rebuilt, nil
}

func wrongSize(path string, size, synced int64) error {
	return &CorruptError{path, min(size, synced), fmt.Errorf("it has %d bytes, and had %d when it was synced", size, synced)}
}

func (l *Log) readAnchor(base batch.Offset) (Extent, error) {
	data, err := os.ReadFile(l.prefix(base) + anchorSuffix)
	if err != nil {
		return Extent{}, err
	}
	return sealed.Decode[Extent](data)
}

func (l *Log) rebuildAnchor(base batch.Offset, end Point) (Extent, error) {
	path := l.prefix(base) + logSuffix
	extent, err := l.verify(path, Extent{End: Point{Offset: base}}.successor())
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

// writeAnchor spares the next Open a scan, and no more. So it is not synced, and a full disk does not fail it.
func (l *Log) writeAnchor(extent Extent) error {
	path := l.prefix(extent.Start.Offset) + anchorSuffix
	err := vfs.WriteFile(path, sealed.Encode(extent))
	if vfs.IsFull(err) {
		return vfs.Remove(path)
	}
	return err
}

// recoverTail checks all that follows the synced point, and cuts it at the first bad batch or gap.
func (l *Log) recoverTail(extent Extent, later []batch.Offset, reread bool) (extents []Extent, err error) {
	for {
		path := l.prefix(extent.Start.Offset) + logSuffix
		flushedSize := l.disk.replay.takeRestored(path)
		size, err := fileSize(path)
		switch {
		case err != nil:
			return nil, err
		case size < extent.Size:
			return nil, wrongSize(path, size, extent.Size)
		case size > extent.Size:
			if reread {
				err = evict(path)
			}
			if err == nil {
				extent, err = l.verify(path, extent)
			}
		}
		extents = append(extents, extent)
		if _, torn := errors.AsType[*CorruptError](err); err != nil && !torn {
			return nil, err
		}
		if err == nil && len(later) == 0 {
			return extents, nil
		}
		if err == nil && later[0] != extent.End.Offset {
			err = fmt.Errorf("%s ends before offset %d and the next segment starts at %d", path, extent.End.Offset, later[0])
		}
		if err != nil {
			if err := l.reportCut(extent, size-extent.Size, len(later), err, flushedSize, reread); err != nil {
				return nil, err
			}
			return extents, l.cut(extent, later)
		}
		extent, later = extent.successor(), later[1:]
	}
}

// evict makes the next read of a file come from the disk.
func evict(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	_ = vfs.Datasync(f) // what it cannot write is found missing by that read
	vfs.Evict(f, 0)
	return f.Close()
}

// fileSize takes a missing file to be empty: an empty segment need never have been synced.
func fileSize(path string) (int64, error) {
	info, err := vfs.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	freeLeftovers(path, info)
	return info.Size(), nil
}

// cutMark is an empty file that tells the next Open of a cut which may not be durable.
const cutMark = spareName + ".cut"

// cut durably removes all that follows keep, so that none of it can reappear after later appends.
func (l *Log) cut(keep Extent, later []batch.Offset) error {
	mark := filepath.Join(l.dir, cutMark)
	if err := vfs.WriteFile(mark, nil); err != nil && !vfs.IsFull(err) { // a full disk must not stop a start
		return err
	}
	for _, base := range slices.Backward(later) {
		if err := removeFiles(l.prefix(base)); err != nil {
			return err
		}
	}
	if err := vfs.Remove(l.prefix(keep.Start.Offset) + anchorSuffix); err != nil {
		return err
	}
	f, err := vfs.OpenFile(l.prefix(keep.Start.Offset)+logSuffix, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	if err := errors.Join(vfs.SyncDir(l.dir), vfs.Truncate(f, keep.Size), vfs.Datasync(f), f.Close()); err != nil {
		return err
	}
	return vfs.Remove(mark)
}
