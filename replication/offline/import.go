package offline

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"millrace/internal/sealed"
	"millrace/internal/vfs"
	"millrace/log"
	"millrace/log/remote/manifest"
	"millrace/protocol/batch"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
	"millrace/replication/transport"
	"millrace/replication/volume"
)

// Importer fills an empty data directory, in which no node runs, with a new cluster of one node. Partition
// may run concurrently with itself.
type Importer struct {
	dataDir volume.Directory
	self    membership.Member
	store   *statedb.DB
}

// Import is a partition's records from elsewhere: a backup, or another broker's files.
type Import struct {
	Group      string
	Start, End batch.Offset
	// Remote, unless it is nil, has the records that come before Start.
	Remote *manifest.Manifest
	// RemoteHeaders, unless it is nil, has what the Machine needs of those records, in order. Those from Start on are ignored.
	RemoteHeaders iter.Seq2[batch.Header, error]
	// Batches are verified, and in order. They may leave gaps. Each may be changed, and is not kept.
	Batches iter.Seq2[batch.Batch, error]
	// Epochs may name leader epochs of which no batch is left. Clients may have seen them.
	Epochs       []raftlog.Epoch
	SegmentBytes int64
	Machine      raftlog.StateMachine // is given every batch
	// Closing, if it is set, makes further batches to follow End, such as markers. The machine has had the others by then.
	Closing func(m raftlog.StateMachine, now int64) []batch.Batch
}

// OpenImporter begins an import. The directory must be locked, and a node must later start in it with the same cache epoch.
func OpenImporter(dir string, self membership.Member, cacheEpoch string) (*Importer, error) {
	s, err := statedb.Open(filepath.Join(dir, statedb.File), statedb.NewReserve(filepath.Join(dir, statedb.ReserveFile)))
	if err != nil {
		return nil, err
	}
	return &Importer{volume.Directory{Path: dir, CacheEpoch: cacheEpoch}, self, s}, nil
}

// Partition imports one partition. Its batches lie below the compacted index of a new Raft log, where gaps are allowed,
// and its first term will exceed every imported leader epoch.
func (im *Importer) Partition(p Import) error {
	w := &segmentWriter{dir: im.dataDir.ReplicaDir(p.Group), limit: min(p.SegmentBytes, math.MaxInt32), first: p.Start, end: p.Start}
	if err := os.MkdirAll(w.dir, vfs.DirMode); err != nil {
		return err
	}
	if err := p.feedRemote(); err != nil {
		return err
	}
	all, err := w.writeAll(p)
	if err == nil && p.Closing != nil {
		err = w.writeClosing(p, all.At(p.End))
	}
	if err := errors.Join(err, w.finishSegment()); err != nil {
		return err
	}
	synced, err := w.seal()
	if err != nil {
		return err
	}
	term := max(1, p.Remote.LastTerm())
	if len(all) > 0 {
		term = max(term, all[len(all)-1].Epoch)
	}
	all = slices.DeleteFunc(all, func(e raftlog.Epoch) bool { return e.Start > p.End })
	applied := raftlog.Applied{Term: uint64(term), Start: p.Start, Remote: p.Remote}
	applied.Epochs = all.Since(applied.LogStart())
	return im.put(p.Group, synced, raftlog.Checkpoint{Applied: applied, Machine: p.Machine.Snapshot()()})
}

func (p Import) feedRemote() error {
	if p.RemoteHeaders == nil {
		return nil
	}
	now := time.Now().UnixMilli()
	for h, err := range p.RemoteHeaders {
		if err == nil && h.NextOffset() <= p.Start {
			err = p.Machine.Apply(h, now)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// put stores a group as if its only member had committed all that is synced.
func (im *Importer) put(group string, synced log.Extent, saved raftlog.Checkpoint) error {
	saved.Index, saved.End, saved.Members, saved.MembersIndex = 1, synced.End, membership.Membership{Voters: []membership.Member{im.self}}, 1
	meta := raftlog.MetaEntries{{Index: saved.Index, Term: saved.Term, Before: saved.End}}
	stored := raftlog.Record{Term: saved.Term, Meta: meta, Synced: synced, CacheEpoch: im.dataDir.CacheEpoch}
	return im.store.PutReplica(group, stored, saved).Wait()
}

// Controller stores the cluster's metadata.
func (im *Importer) Controller(cluster string, state json.RawMessage) error {
	origin := transport.Origin{Cluster: cluster, InitialNodes: []membership.Member{im.self}}
	im.store.Put(map[string][]byte{statedb.OriginKey: sealed.Encode(origin)}) // the put below waits for it
	return im.put(volume.ControllerGroup, log.Extent{}, raftlog.Checkpoint{Applied: raftlog.Applied{Term: 1}, Machine: state})
}

// Close ends the import.
func (im *Importer) Close() error { return im.store.Close() }

// segmentWriter writes the files itself, since a log takes no append after a gap.
type segmentWriter struct {
	dir        string
	limit      int64
	first, end batch.Offset
	sparse     batch.Offset // there is no gap from here on
	epoch      int32
	file       *os.File
	out        *bufio.Writer
	base       batch.Offset
	size       int64
}

func (w *segmentWriter) writeAll(p Import) (raftlog.Epochs, error) {
	all, now := raftlog.Epochs(slices.Clone(p.Epochs)), time.Now().UnixMilli()
	for b, err := range p.Batches {
		if err != nil {
			return nil, err
		}
		h, err := batch.ParseHeader(b)
		if err == nil && h.NextOffset() <= p.Start {
			continue
		}
		if err == nil {
			h.LeaderEpoch = max(h.LeaderEpoch, w.epoch) // old Kafka brokers wrote -1
			err = errors.Join(w.write(b, h), feed(p.Machine, b, h, now))
		}
		if err != nil {
			return nil, err
		}
		if len(all) == 0 || h.LeaderEpoch > all[len(all)-1].Epoch {
			all = all.With(raftlog.Epoch{Epoch: h.LeaderEpoch, Start: h.BaseOffset})
		}
	}
	switch {
	case w.end > p.End:
		return nil, fmt.Errorf("its records reach offset %d, past its end at %d", w.end, p.End)
	case w.end == p.End:
		return all, nil
	}
	// An empty batch carries consumers over a gap at the end.
	b, h := batch.Single(nil, batch.NoTimestamp)
	b, h, err := b.Filter(h, math.MaxInt32, func(batch.Record) bool { return false })
	h.BaseOffset, h.LeaderEpoch = p.End-1, w.epoch
	if err == nil {
		err = w.write(b, h)
	}
	return all, err
}

func (w *segmentWriter) writeClosing(p Import, leaderEpoch int32) error {
	now := time.Now().UnixMilli()
	for _, b := range p.Closing(p.Machine, now) {
		h, err := batch.ParseHeader(b)
		h.BaseOffset, h.LeaderEpoch = w.end, max(leaderEpoch, w.epoch)
		if err == nil {
			err = errors.Join(w.write(b, h), feed(p.Machine, b, h, now))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *segmentWriter) write(b batch.Batch, h batch.Header) (err error) {
	if w.out == nil {
		w.out, w.first = bufio.NewWriterSize(nil, 256<<10), min(w.first, h.BaseOffset)
		w.end = w.first
	}
	if h.BaseOffset < w.end {
		return fmt.Errorf("a batch at offset %d follows one that ends at %d", h.BaseOffset, w.end)
	}
	if h.BaseOffset > w.end {
		w.sparse = h.NextOffset()
	}
	if w.file == nil || w.size+h.Size > w.limit || h.NextOffset()-w.base > math.MaxInt32 {
		if err := w.finishSegment(); err != nil {
			return err
		}
		w.file, err = os.OpenFile(log.SegmentPath(w.dir, w.end), os.O_WRONLY|os.O_CREATE|os.O_EXCL, vfs.FileMode)
		if err != nil {
			return err
		}
		w.base, w.size = w.end, 0
		w.out.Reset(w.file)
	}
	b.Stamp(h.BaseOffset, h.LeaderEpoch)
	w.end, w.epoch, w.size = h.NextOffset(), h.LeaderEpoch, w.size+h.Size
	_, err = w.out.Write(b)
	return err
}

func (w *segmentWriter) finishSegment() error {
	f := w.file
	w.file = nil
	if f == nil {
		return nil
	}
	return errors.Join(w.out.Flush(), f.Close())
}

// seal has the log check the files, as it does those from a leader, and sync them.
func (w *segmentWriter) seal() (synced log.Extent, err error) {
	if w.sparse > 0 {
		if err := (log.Compaction{Sparse: w.sparse}).Store(w.dir); err != nil {
			return synced, err
		}
	}
	l, err := log.Open(log.Options{Dir: w.dir, Synced: log.Extent{End: log.Point{Offset: w.first}}})
	if err != nil {
		return synced, err
	}
	if l.Tail().Sparse { // the Raft log must begin in a segment whose ordinals have no gaps
		l.RollOlder(0, math.MaxInt64)
	}
	synced, err = l.Sync()
	err = errors.Join(err, l.Close())
	if err == nil && synced.End.Offset != w.end {
		err = fmt.Errorf("the records from offset %d on in %s are damaged", synced.End.Offset, w.dir)
	}
	return synced, err
}

func feed(m raftlog.StateMachine, b batch.Batch, h batch.Header, now int64) error {
	t, knows := m.(raftlog.Transactions)
	if !knows || !h.Control() || h.RecordCount == 0 {
		return m.Apply(h, now)
	}
	marker, found, err := b.Marker(h)
	if found {
		t.ApplyMarker(h, marker, now)
	}
	return err
}
