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

	"millrace/index"
	"millrace/internal/sealed"
	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

// docs/reference/storage-format.md describes these files.
const (
	logSuffix      = ".log"
	anchorSuffix   = ".anchor" // a finished segment's Extent, which spares Open a scan
	cleanedSuffix  = ".cleaned"
	compactionFile = "compaction"
	// tempName begins the names of the files that the next Open removes.
	tempName = "next"
	// truncatingFile is empty, and tells the next Open of a truncation that may not be durable.
	truncatingFile = tempName + ".cut"
)

// directory is the path of a log's files. Its methods work on the files alone, and take no lock.
type directory string

// SegmentPath names the file of the segment that begins at an offset. Files of whole batches that
// are put there before Open become part of the log, once it has checked them.
func SegmentPath(dir string, base batch.Offset) string { return directory(dir).segmentPath(base) }

func (d directory) join(name string) string { return filepath.Join(string(d), name) }

// prefix is the path of a segment's files, without a suffix.
func (d directory) prefix(base batch.Offset) string { return d.join(fmt.Sprintf("%020d", base)) }

func (d directory) segmentPath(base batch.Offset) string { return d.prefix(base) + logSuffix }

func (d directory) sync() error { return vfs.SyncDir(string(d)) }

// list returns the base offsets of the .log files in order, and the names of the files that an interrupted write or
// deletion has left over. A missing directory is empty.
func (d directory) list() (bases []batch.Offset, leftovers []string, err error) {
	entries, err := vfs.ReadDir(string(d))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	names := make(map[string]bool, len(entries))
	for _, entry := range entries {
		names[entry.Name()] = true
	}
	for _, entry := range entries {
		digits, suffix, _ := strings.Cut(entry.Name(), ".")
		if digits == tempName {
			leftovers = append(leftovers, entry.Name())
		}
		base, err := strconv.ParseUint(digits, 10, 63)
		if err != nil || len(digits) != 20 {
			continue
		}
		switch "." + suffix {
		case logSuffix:
			bases = append(bases, batch.Offset(base))
		case anchorSuffix + vfs.TempSuffix, cleanedSuffix:
			leftovers = append(leftovers, entry.Name())
		case anchorSuffix, index.OffsetSuffix, index.TimeSuffix:
			if !names[digits+logSuffix] {
				leftovers = append(leftovers, entry.Name())
			}
		}
	}
	return bases, leftovers, nil
}

// removeFiles unlinks a segment. The .log goes first, since Open removes the other files if that one is missing.
func removeFiles(prefix string) error {
	if err := vfs.Remove(prefix + logSuffix); err != nil {
		return err
	}
	return removeDerived(prefix)
}

func removeDerived(prefix string) error {
	for _, suffix := range []string{anchorSuffix, index.OffsetSuffix, index.TimeSuffix} {
		if err := vfs.Remove(prefix + suffix); err != nil {
			return err
		}
	}
	return nil
}

func (d directory) readAnchor(base batch.Offset) (Extent, error) {
	data, err := os.ReadFile(d.prefix(base) + anchorSuffix)
	if err != nil {
		return Extent{}, err
	}
	return sealed.Decode[Extent](data)
}

// writeAnchor neither syncs nor fails on a full disk, since Open can rebuild an anchor.
func (d directory) writeAnchor(extent Extent) error {
	path := d.prefix(extent.Start.Offset) + anchorSuffix
	err := vfs.WriteFile(path, sealed.Encode(extent))
	if vfs.IsFull(err) {
		return vfs.Remove(path)
	}
	return err
}

// truncate durably removes all that follows keep, so that none of it can reappear after later appends.
func (d directory) truncate(keep Extent, later []batch.Offset) error {
	if err := vfs.WriteFile(d.join(truncatingFile), nil); err != nil && !vfs.IsFull(err) { // a full disk must not stop a start
		return err
	}
	for _, base := range slices.Backward(later) {
		if err := removeFiles(d.prefix(base)); err != nil {
			return err
		}
	}
	if err := vfs.Remove(d.prefix(keep.Start.Offset) + anchorSuffix); err != nil {
		return err
	}
	f, err := vfs.OpenFile(d.segmentPath(keep.Start.Offset), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	if err := errors.Join(d.sync(), vfs.Truncate(f, keep.Size), vfs.Datasync(f), f.Close()); err != nil {
		return err
	}
	return vfs.Remove(d.join(truncatingFile))
}

// swap puts a .cleaned file in the place of the segments that it covers. It may be repeated after a crash.
func (d directory) swap(extent Extent) error {
	prefix := d.prefix(extent.Start.Offset)
	bases, _, err := d.list()
	for _, base := range bases {
		if base > extent.Start.Offset && base < extent.End.Offset {
			err = errors.Join(err, removeFiles(d.prefix(base)))
		}
	}
	if err != nil {
		return err
	}
	if err := vfs.Rename(prefix+cleanedSuffix, prefix+logSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(d.writeAnchor(extent), d.sync())
}

func (d directory) readCompaction() (c Compaction, err error) {
	data, err := os.ReadFile(d.join(compactionFile))
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err != nil {
		return c, err
	}
	if c, err = sealed.Decode[Compaction](data); err != nil {
		return Compaction{}, &CorruptError{d.join(compactionFile), 0, err}
	}
	return c, nil
}
