package log

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"

	"millrace/internal/pool"
	"millrace/protocol/batch"
)

// DirOptions say what a log that is not open should hold.
type DirOptions struct {
	Dir    string
	Synced Extent
	Start  batch.Offset
	// EpochAt is as in VerifyOptions.
	EpochAt func(batch.Offset) int32
	// Boundaries are offsets between batches, in order. Salvage keeps them, and the result has their ordinals.
	Boundaries []batch.Offset
	// Visit, if set, is passed each intact batch.
	Visit func(StoredBatch) error
}

// StoredBatch is an intact batch, and where it lies.
type StoredBatch struct {
	batch.Header
	Path     string
	Position int64
	file     *os.File
}

// Read returns the batch. It works only during the visit.
func (f StoredBatch) Read() (batch.Batch, error) {
	data := make([]byte, f.Size)
	return data, readAt(f.file, data, f.Position)
}

// Fault is a run of damaged or missing bytes.
type Fault struct {
	CorruptError
	Length   int64        // of the bytes that are there
	From, To batch.Offset // the offsets that they held: none if these are equal
}

// DirReport is the result of VerifyDir.
type DirReport struct {
	Faults []Fault
	// Torn is where Open would truncate a tail that was never synced, which is not damage.
	Torn *CorruptError
	// Ordinals are those that the Boundaries and the end will have after Salvage.
	Ordinals map[batch.Offset]Ordinal
	End      Point

	options    DirOptions
	compaction Compaction
	segments   []segmentPlan
}

// segmentPlan is a segment as Salvage would leave it.
type segmentPlan struct {
	path    string
	extent  Extent
	patches []patch
}

// patch puts empty batches in the place of a file's bytes.
type patch struct {
	position, length int64
	filler           []byte
}

// VerifyDir reads every byte of a log that is not open. It goes on past damage, and changes nothing.
func VerifyDir(options DirOptions) (*DirReport, error) {
	buf := pool.Get(chunkBytes)
	defer buf.Release()
	s := &DirReport{options: options, Ordinals: map[batch.Offset]Ordinal{}}
	if options.Synced.Size == 0 {
		s.options.Synced = options.Synced.successor()
	}
	bases, err := s.list()
	if err != nil {
		return nil, err
	}
	last, synced := Extent{End: Point{Offset: bases[0]}}, s.options.Synced
	s.noteOrdinal(last.End)
	for i := 0; i < len(bases) && s.Torn == nil; i++ {
		plan := segmentPlan{path: s.pathOf(bases[i]), extent: last.successor()}
		w := segmentVerifier{DirReport: s, segmentPlan: plan, minEnd: synced.End.Offset, maxEnd: math.MaxInt64}
		if bases[i] != last.End.Offset {
			s.Torn = &CorruptError{w.path, 0, fmt.Errorf("the segment before it ends at offset %d", last.End.Offset)}
			break
		}
		if bases[i] < synced.Start.Offset {
			w.minEnd, w.maxEnd = bases[i+1], bases[i+1]
		}
		if err := w.run(buf.Bytes); err != nil {
			return nil, err
		}
		s.segments, last = append(s.segments, w.segmentPlan), w.extent
	}
	s.End, s.Ordinals[last.End.Offset] = last.End, last.End.Ordinal
	return s, nil
}

// list returns the segments that there should be, as Open would find them.
func (s *DirReport) list() (bases []batch.Offset, err error) {
	o, dir := s.options, directory(s.options.Dir)
	s.compaction, err = dir.readCompaction()
	if corrupt, ok := errors.AsType[*CorruptError](err); ok {
		s.Faults, s.compaction.Sparse = append(s.Faults, Fault{CorruptError: *corrupt}), o.Synced.Start.Offset
	} else if err != nil {
		return nil, err
	}
	if bases, _, err = dir.list(); err != nil {
		return nil, err
	}
	if swap := s.compaction.Swap; swap != nil {
		bases = slices.DeleteFunc(bases, func(base batch.Offset) bool { return base > swap.Start.Offset && base < swap.End.Offset })
	}
	bases = append(bases, o.Synced.Start.Offset)
	slices.Sort(bases)
	bases = slices.Compact(bases)
	for bases[0] < o.Synced.Start.Offset && bases[1] <= o.Start {
		bases = bases[1:]
	}
	if bases[0] > o.Start {
		bases = slices.Insert(bases, 0, o.Start)
	}
	// An anchor that ends before the next file begins shows a missing segment.
	for i := 0; bases[i] < o.Synced.Start.Offset && s.compaction.Swap == nil; i++ {
		if anchor, err := dir.readAnchor(bases[i]); err == nil && anchor.End.Offset > bases[i] && anchor.End.Offset < bases[i+1] {
			if size, _ := sizeOf(s.pathOf(bases[i])); size <= anchor.Size {
				bases = slices.Insert(bases, i+1, anchor.End.Offset)
			}
		}
	}
	return bases, nil
}

func sizeOf(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (s *DirReport) pathOf(base batch.Offset) string {
	prefix := directory(s.options.Dir).prefix(base)
	if swap := s.compaction.Swap; swap != nil && swap.Start.Offset == base {
		if _, err := os.Stat(prefix + cleanedSuffix); err == nil {
			return prefix + cleanedSuffix
		}
	}
	return prefix + logSuffix
}

func (s *DirReport) noteOrdinal(p Point) {
	if _, found := slices.BinarySearch(s.options.Boundaries, p.Offset); found {
		s.Ordinals[p.Offset] = p.Ordinal
	}
}

// segmentVerifier reads one segment.
type segmentVerifier struct {
	*DirReport
	segmentPlan
	r              chunkReader
	position       int64
	minEnd, maxEnd batch.Offset // bounds on the end of its last batch
}

func (w *segmentVerifier) run(buf []byte) error {
	base := w.extent.Start.Offset
	known, _ := directory(w.options.Dir).readAnchor(base) // it only adds detail
	if base == w.options.Synced.Start.Offset {
		known = w.options.Synced
	}
	w.extent.Sparse = known.Sparse || base < w.compaction.Sparse
	f, err := os.Open(w.path)
	if errors.Is(err, fs.ErrNotExist) {
		w.addFault(errors.New("the file is missing"), 0, w.minEnd)
		w.extent.FirstAppend, w.extent.LastAppend = known.FirstAppend, known.LastAppend
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	w.r = chunkReader{file: f, size: info.Size(), buf: buf}
	for w.position < w.r.size && w.Torn == nil {
		if err := w.step(); err != nil {
			return err
		}
	}
	w.addFault(errors.New("the file ends too soon"), w.position, w.minEnd)
	w.extent.FirstAppend, w.extent.LastAppend = known.FirstAppend, known.LastAppend
	if known.End.Offset != w.extent.End.Offset {
		w.extent.FirstAppend, w.extent.LastAppend = info.ModTime().UnixMilli(), info.ModTime().UnixMilli()
	}
	return nil
}

// step reads one batch, or a run of damage.
func (w *segmentVerifier) step() error {
	h, err := w.batchAt(w.position, w.extent.Sparse)
	corrupt, damaged := errors.AsType[*CorruptError](err)
	switch {
	case err == nil:
		if visit := w.options.Visit; visit != nil {
			err = visit(StoredBatch{h, w.path, w.position, w.r.file})
		}
		w.position += h.Size
		w.extent.add(h, 0)
		w.noteOrdinal(w.extent.End)
		return err
	case !damaged:
		return err
	case errors.Is(err, errEpoch): // no power cut does that
		w.minEnd = max(w.minEnd, h.NextOffset())
	case w.extent.End.Offset >= w.minEnd && w.maxEnd == math.MaxInt64:
		w.Torn = corrupt
		return nil
	}
	position, offset, err := w.nextIntact(h.Size)
	if err == nil {
		w.addFault(corrupt.Err, position, offset)
	}
	return err
}

func (w *segmentVerifier) batchAt(position int64, afterGap bool) (batch.Header, error) {
	before := w.extent
	before.Size, before.Sparse, before.LastEpoch = position, afterGap, 0
	h, err := w.r.next(w.path, before, func(h batch.Header) error {
		if h.NextOffset() > w.maxEnd || h.BaseOffset-before.Start.Offset > math.MaxUint32 {
			return errPastSegment
		}
		return nil
	})
	if err != nil {
		return h, err
	}
	if err = (VerifyOptions{EpochAt: w.options.EpochAt}).check(h); err == nil {
		before.LastEpoch = w.extent.LastEpoch
		err = before.checkNext(h)
	}
	// After a gap, only the next batch can show that an offset has been raised.
	if err == nil && h.BaseOffset > before.End.Offset && position+h.Size < w.r.size {
		head, _ := w.r.at(position+h.Size, batch.HeaderSize) // the next step reports a failure
		err = checkOrder(before, h, head)
	}
	if err != nil {
		return h, &CorruptError{w.path, position, err}
	}
	return h, nil
}

// nextIntact finds the next intact batch. It looks first where the damaged one claims to end, since a
// record may itself hold a batch.
func (w *segmentVerifier) nextIntact(claimed int64) (position int64, offset batch.Offset, err error) {
	if end := w.position + claimed; claimed > 0 && end < w.r.size && !w.extent.Sparse {
		head, _ := w.r.at(w.position, batch.HeaderSize) // it has just been read
		damaged, _ := batch.ParseHeader(head)
		if h, err := w.batchAt(end, true); err == nil && h.BaseOffset == damaged.NextOffset() {
			return end, h.BaseOffset, nil
		}
	}
	const magicAt, magic = 16, 2
	for position = w.position + 1; position+batch.HeaderSize <= w.r.size; position++ {
		head, err := w.r.at(position, batch.HeaderSize)
		if err != nil {
			return 0, 0, err
		}
		if head[magicAt] != magic {
			continue
		}
		h, err := w.batchAt(position, true)
		if !isCorrupt(err) {
			return position, h.BaseOffset, err
		}
	}
	return w.r.size, w.minEnd, nil
}

// addFault records as lost the bytes up to a position and the offsets up to another, if there are any.
func (w *segmentVerifier) addFault(cause error, position int64, to batch.Offset) {
	from := w.extent.End.Offset
	to = max(from, to)
	if from == to && position == w.position {
		return
	}
	p := patch{position: w.position, length: position - w.position}
	for at := from; at < to; at = w.extent.End.Offset {
		end := min(to, at+math.MaxInt32)
		if i, _ := slices.BinarySearch(w.options.Boundaries, at+1); i < len(w.options.Boundaries) {
			end = min(end, w.options.Boundaries[i])
		}
		data, h := emptyBatch(at, end, max(w.options.EpochAt(at), w.extent.LastEpoch))
		p.filler = append(p.filler, data...)
		w.extent.add(h, 0)
		w.noteOrdinal(w.extent.End)
	}
	w.Faults = append(w.Faults, Fault{CorruptError{w.path, w.position, cause}, p.length, from, to})
	w.patches, w.position = append(w.patches, p), position
}
