package remote

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"millrace/internal/objstore"
	"millrace/internal/sealed"
	"millrace/internal/vfs"
	"millrace/log/remote/manifest"
	"millrace/log/remote/pin"
	"millrace/protocol/batch"
)

// deletesAtOnce is the most that S3 takes in one request.
const deletesAtOnce = 1000

// Writer adds objects to one partition's directory, and deletes those that are of no use.
type Writer struct {
	Store  objstore.Store
	Reader *Reader
	Dir    string
	Term   int32
	Limit  *rate.Limiter // from NewLimiter
	// MayYield, unless it is nil, reports whether an upload can afford to let other work run before each of its reads.
	// It may be called on another goroutine.
	MayYield func() bool
}

// Segment is a part of a log that is committed, and in which every transaction has ended.
type Segment struct {
	Bytes      vfs.Range
	From, To   batch.Offset
	Sparse     bool // its offsets may have gaps
	KeyFilters bool // StretchAt should be able to rule its blocks out
	Date       int64
	Aborted    []Aborted
	EpochAt    func(batch.Offset) int32 // -1 if it is not known
}

// Upload verifies a segment and then stores it. After an error the object may exist, and Collect deletes it.
func (w *Writer) Upload(ctx context.Context, s Segment) (manifest.Ref, error) {
	batches := func() io.Reader {
		return yieldingReader{io.NewSectionReader(s.Bytes.File, s.Bytes.Position, s.Bytes.Length), w.MayYield}
	}
	var keys *filterBuilder
	if s.KeyFilters {
		keys = new(filterBuilder)
	}
	x, sum, err := buildIndex(s, &pacedReader{ctx: ctx, source: batches()}, keys)
	if err != nil {
		return manifest.Ref{}, err
	}
	trailer := sealed.Encode(x)
	ref := manifest.Ref{
		Object: manifest.Object{From: s.From, To: s.To, Term: w.Term, ID: rand.Uint64()},
		Bytes:  s.Bytes.Length, IndexBytes: int64(len(trailer)), MaxTimestamp: batch.NoTimestamp, Date: s.Date,
	}
	for _, b := range x.Blocks {
		ref.MaxTimestamp = max(ref.MaxTimestamp, b.MaxTimestamp)
	}
	if keys != nil {
		trailer = keys.appendTo(trailer)
	}
	transfer := beginTransfer(ctx, w.Limit)
	err = w.Store.Put(transfer.ctx, w.Dir+ref.Base(), objstore.Body{
		Reader: transfer.of(io.MultiReader(batches(), bytes.NewReader(trailer))),
		Size:   ref.Bytes + int64(len(trailer)), Checksum: crc32.Update(sum, objstore.Castagnoli, trailer),
	})
	return ref, transfer.end(err)
}

// yieldingReader keeps a request from waiting for the rest of an upload's time slice, which is several milliseconds.
// A thread of low priority would not do, since it would keep its share of the Go scheduler while it waits.
type yieldingReader struct {
	source   io.Reader
	mayYield func() bool
}

func (r yieldingReader) Read(p []byte) (int, error) {
	if r.mayYield != nil && r.mayYield() {
		runtime.Gosched()
		vfs.YieldCPU()
	}
	return r.source.Read(p)
}

// WritePage stores references as a page.
func (w *Writer) WritePage(ctx context.Context, refs []manifest.Ref) (manifest.Ref, error) {
	page, transfer := manifest.PageOf(refs, w.Term, rand.Uint64()), beginTransfer(ctx, nil)
	return page, transfer.end(objstore.PutBytes(transfer.ctx, w.Store, w.Dir+page.Base(), sealed.Encode(refs)))
}

// Sweep says what Collect deletes.
type Sweep struct {
	// Manifest and Start must be committed, in the Writer's term, and no other change may be waiting for its commit.
	Manifest *manifest.Manifest
	Start    batch.Offset
	// Abandoned, if set, has the whole directory searched for objects that the manifest lacks. It reports whether those
	// of a term may be deleted.
	Abandoned func(term int32) bool
}

// Collect deletes the objects below the log's start, and the abandoned ones. It never deletes one of a later term, so it
// is safe on a leader that has been deposed and does not know. A pinned object stays, for a later Collect.
func (w *Writer) Collect(ctx context.Context, s Sweep) (deleted int, err error) {
	var pins pin.Set
	choose := w.chooser(ctx, s)
	return DeleteWhere(ctx, w.Store, w.Dir, func(name string) (unwanted, more bool, err error) {
		if unwanted, more, err = choose(name); err == nil && unwanted && pins == nil {
			pins, err = w.Reader.Pins(ctx)
		}
		return unwanted && pins.Holder(name) == "", more, err
	})
}

// chooser picks the objects that the partition no longer needs.
func (w *Writer) chooser(ctx context.Context, s Sweep) func(name string) (unwanted, more bool, err error) {
	return func(name string) (unwanted, more bool, err error) {
		base, partial := strings.CutSuffix(strings.TrimPrefix(name, w.Dir), vfs.TempSuffix)
		o, ours := manifest.ParseBase(base)
		switch {
		case !ours || o.Term > w.Term:
			return false, true, nil
		case o.To <= s.Start || partial:
			return true, true, nil
		case s.Abandoned == nil:
			return false, false, nil
		}
		listed, err := w.Reader.lists(ctx, s.Manifest, o)
		return !listed && s.Abandoned(o.Term), true, err
	}
}

// DeleteWhere lists a directory, and deletes the objects that choose does not want.
func DeleteWhere(ctx context.Context, store objstore.Store, dir string, choose func(name string) (unwanted, more bool, err error),
) (deleted int, err error) {
	transfer := beginTransfer(ctx, nil)
	defer func() { err = transfer.end(err) }()
	var names []string
	flush := func() error {
		if len(names) == 0 {
			return nil
		}
		err := store.Delete(transfer.ctx, names)
		if err == nil {
			deleted, names = deleted+len(names), nil
		}
		return err
	}
	for name, err := range store.List(transfer.ctx, dir) {
		transfer.progress()
		unwanted, more := false, false
		if err == nil {
			unwanted, more, err = choose(name)
		}
		if err == nil && unwanted {
			names = append(names, name)
		}
		if err == nil && len(names) == deletesAtOnce {
			err = flush()
		}
		if err != nil {
			return deleted, err
		}
		if !more {
			break
		}
	}
	err = flush()
	return deleted, err
}

// stallTimeout ends a transfer that has made no progress.
const stallTimeout = 30 * time.Second

var errStalled = errors.New("the store has not answered for " + stallTimeout.String())

// transfer is a call to the store, which may take any time while it makes progress.
type transfer struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  *rate.Limiter
}

func beginTransfer(ctx context.Context, limit *rate.Limiter) *transfer {
	t := &transfer{limit: limit}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.timer = time.AfterFunc(stallTimeout, func() { t.cancel(errStalled) })
	return t
}

func (t *transfer) progress() { t.timer.Reset(stallTimeout) }

func (t *transfer) of(source io.Reader) io.Reader {
	return &pacedReader{ctx: t.ctx, source: source, transfer: t}
}

func (t *transfer) end(err error) error {
	if err != nil && t.ctx.Err() != nil {
		err = context.Cause(t.ctx)
	}
	t.timer.Stop()
	t.cancel(nil)
	return err
}

// NewLimiter bounds the bytes of all the transfers that share it.
func NewLimiter(bytesPerSec int64) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(bytesPerSec), bufferBytes)
}

// pacedReader ends with its context. If it belongs to a transfer, it keeps to that one's limit, and shows it progress.
type pacedReader struct {
	ctx      context.Context
	source   io.Reader
	transfer *transfer
}

func (r *pacedReader) Read(p []byte) (int, error) {
	if r.ctx.Err() != nil {
		return 0, context.Cause(r.ctx)
	}
	n, err := r.source.Read(p[:min(len(p), bufferBytes)])
	if t := r.transfer; t != nil && t.limit != nil {
		t.timer.Stop()
		defer t.progress()
		if err := t.limit.WaitN(r.ctx, n); err != nil {
			return 0, err
		}
	}
	return n, err
}
