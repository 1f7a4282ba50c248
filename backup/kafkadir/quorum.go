package kafkadir

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"millrace/protocol/batch"
)

// maxRecordsBytes bounds a decompressed batch of Kafka's own records.
const maxRecordsBytes = 256 << 20

// snapshotFooter is the key of the control record that ends a snapshot.
var snapshotFooter = []byte{0, 0, 0, 4}

// quorumLog is one node's copy of the metadata, read to its end.
type quorumLog struct {
	*image
	epoch int32
	end   batch.Offset
	notes findings
}

type snapshot struct {
	path  string // empty for the state before the first record
	end   batch.Offset
	epoch int32
}

// readMetadata returns the newest copy of the metadata that is sound.
func readMetadata(dirs []*logDir, found *findings) (*image, error) {
	var best *quorumLog
	var faults []error
	for _, d := range dirs {
		dir := filepath.Join(d.path, metadataLog)
		if !exists(dir) {
			continue
		}
		l, err := readQuorumLog(dir)
		if err != nil {
			faults = append(faults, fmt.Errorf("cannot read Kafka's metadata in %s: %w", dir, err))
		} else if best == nil || cmp.Or(cmp.Compare(l.epoch, best.epoch), cmp.Compare(l.end, best.end)) > 0 {
			best = l
		}
	}
	switch {
	case best == nil && len(faults) > 0:
		return nil, fmt.Errorf("%w; topics and settings would be missed, so add another node's directory with --from", faults[0])
	case best == nil:
		return nil, fmt.Errorf("no directory holds %s, which lists the topics; "+
			"add the rest of log.dirs, and any metadata.log.dir, with --from", metadataLog)
	}
	for _, err := range faults {
		found.add(Settings, "%v; another node's copy is used, which may lack the last changes", err)
	}
	*found = append(*found, best.notes...)
	return best.image, nil
}

// readQuorumLog reads the newest snapshot and the log after it. If that snapshot is damaged it tries older ones, which
// give the same state as long as the log reaches from them to the newest.
func readQuorumLog(dir string) (*quorumLog, error) {
	segments, faults, err := listSegments(dir)
	if err != nil {
		return nil, err
	} else if len(faults) > 0 {
		return nil, errors.New(faults[0])
	}
	snapshots, err := listSnapshots(dir)
	if err != nil {
		return nil, err
	}
	var first error
	for _, s := range snapshots {
		l := &quorumLog{image: newImage(), epoch: s.epoch}
		if err = l.readSnapshot(s); err == nil {
			err = l.replay(segments, s.end, snapshots[0].end)
		}
		if err == nil {
			if first != nil {
				l.notes.add(NoLoss, "%v; the metadata is read from older files, which hold the same", first)
			}
			return l, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// listSnapshots begins with the newest.
func listSnapshots(dir string) ([]snapshot, error) {
	snapshots := []snapshot{{}}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name, whole := strings.CutSuffix(entry.Name(), ".checkpoint")
		offsetDigits, epochDigits, _ := strings.Cut(name, "-")
		offset, badOffset := strconv.ParseUint(offsetDigits, 10, 62)
		epoch, badEpoch := strconv.ParseUint(epochDigits, 10, 31)
		if whole && badOffset == nil && badEpoch == nil && offset > 0 { // the log repeats what formatting put at 0
			snapshots = append(snapshots, snapshot{filepath.Join(dir, entry.Name()), batch.Offset(offset), int32(epoch)})
		}
	}
	slices.Reverse(snapshots)
	return snapshots, err
}

func (l *quorumLog) readSnapshot(s snapshot) error {
	if s.path == "" {
		return nil
	}
	var w walk
	var complete bool
	err := w.run([]segment{{path: s.path}}, func(b batch.Batch, h batch.Header) error {
		return b.EachRecord(h, maxRecordsBytes, func(r batch.Record) error {
			complete = h.Control() && bytes.Equal(r.Key, snapshotFooter)
			if h.Control() {
				return nil
			}
			return l.apply(r.Value)
		})
	})
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", s.path, err)
	case len(w.faults) > 0 || !complete:
		return fmt.Errorf("the snapshot %s is damaged or cut short", s.path)
	}
	return nil
}

func (l *quorumLog) replay(segments []segment, from, atLeast batch.Offset) error {
	if len(segments) == 0 {
		return errors.New("it has no segments")
	} else if segments[0].base > from {
		return fmt.Errorf("no snapshot or segment holds its offsets %d to %d", from, segments[0].base-1)
	}
	w := walk{start: from, knownEnd: atLeast, crashed: true}
	err := w.run(segments, func(b batch.Batch, h batch.Header) error {
		l.epoch = h.LeaderEpoch
		if h.Control() || len(w.faults) > 0 {
			return nil
		}
		return b.EachRecord(h, maxRecordsBytes, func(r batch.Record) error {
			if r.Offset < from {
				return nil
			}
			if err := l.apply(r.Value); err != nil {
				return fmt.Errorf("offset %d: %w", r.Offset, err)
			}
			return nil
		})
	})
	l.end = w.next
	if err == nil && len(w.faults) > 0 {
		return errors.New(w.faults[0])
	}
	if w.torn != "" {
		l.notes.add(NoLoss, "%s", w.torn)
	}
	return err
}
