package replication

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"millrace/internal/vfs/vfstest"
	"millrace/log"
	"millrace/log/compact"
	"millrace/protocol/batch"
	"millrace/replication/internal/storage"
	"millrace/replication/statedb"
)

// process is a node with one replica, which does nothing in the background.
type process struct {
	n *Node
	r *Replica
}

func startProcess(dir, cacheEpoch string, cacheLost bool, options ReplicaOptions) (p process, err error) {
	p.n, err = OpenNode(NodeOptions{
		Dir: dir, Self: member(2), CacheEpoch: cacheEpoch, CacheLost: cacheLost, SyncInterval: time.Hour, RetentionCheckInterval: time.Hour,
		CompactionBytes: 1 << 20, Tuning: log.Tuning{HoldEntries: true}, Logger: zerolog.Nop(),
	})
	if err != nil {
		return p, err
	}
	p.n.stop()
	p.n.workers.Wait()
	options.Limits.SegmentBytes, options.Limits.IndexIntervalBytes = 160, 4096 // two batches, and no index
	p.r, err = p.n.OpenReplica(options)
	return p, err
}

func (p process) kill() {
	if p.n == nil {
		return
	}
	for _, r := range p.n.replicas.all() {
		_ = r.close(false)
	}
	_ = p.n.closeStorage()
}

func (p process) checkpoint() error {
	p.r.base.LifeMu.Lock()
	defer p.r.base.LifeMu.Unlock()
	return p.r.store.Fail(p.r.checkpoints.Checkpoint(storage.Pass{Now: time.Now().UnixMilli(), Final: true}))
}

// found is a record in a replica's files.
type found struct {
	key, value string
	epoch      int32
}

func (p process) records() (map[batch.Offset]found, error) {
	all := map[batch.Offset]found{}
	for _, segment := range p.r.store.Log().Segments() {
		if err := p.r.store.Log().EachBatch(segment, func(b batch.Batch, h batch.Header) error {
			return b.EachRecord(h, 1<<20, func(r batch.Record) error {
				all[r.Offset] = found{string(r.Key), string(r.Value), h.LeaderEpoch}
				return nil
			})
		}); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// unlessInjected passes over the errors of a run in which a change was made to fail.
func unlessInjected[P any](run *vfstest.Run[P], err error) error {
	if run.Failed() {
		return nil
	}
	return err
}

// lonePromise is what the clients of a partition with one replica know. Its records cycle through loneKeys keys.
type lonePromise struct {
	cacheEpoch      string
	written         batch.Offset
	cached, durable batch.Offset // what lies below outlives the process, and the power
	start, trimming batch.Offset
	epoch           int32
	removing, gone  bool
}

const loneKeys = 3

type lone struct {
	process
	lonePromise
	run *vfstest.Run[lonePromise]
}

func (l *lone) tell() { l.run.Promise(l.lonePromise) }

func (l *lone) open() (err error) {
	if l.run.PowerCut {
		l.cacheEpoch += "+"
		l.tell()
	}
	if l.process, err = startProcess(l.run.Dir, l.cacheEpoch, l.run.PowerCut, testOptions(member(2))); err != nil {
		return err
	}
	return l.await(l.r.AwaitLeader)
}

// await does not sit out a failed replica's pause.
func (l *lone) await(wait func(context.Context) error) (err error) {
	for deadline := time.Now().Add(testTimeout); time.Now().Before(deadline); {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
		err = wait(ctx)
		cancel()
		if err == nil || l.run.Failed() {
			break
		}
	}
	return err
}

func (l *lone) write(count int) error {
	for range count {
		var b batch.Builder
		b.Add([]byte{byte(l.written % loneKeys)}, strconv.AppendInt(nil, int64(l.written), 10))
		l.written++
		l.tell()
		receipt, err := l.r.Append(b.Finish(1))
		if err == nil {
			err = l.await(receipt.Wait)
		}
		if err != nil {
			return err
		}
		l.cached, l.durable, l.epoch = l.written, l.written, receipt.Header.LeaderEpoch
		l.tell()
	}
	return nil
}

func (l *lone) sync() error {
	err := l.checkpoint()
	if err == nil {
		l.durable = l.cached
		l.tell()
	}
	return err
}

func (l *lone) trim() error {
	l.trimming = 3
	l.tell()
	receipt, err := l.r.Trim(l.trimming)
	if err == nil {
		err = l.await(receipt.Wait)
	}
	if err == nil {
		l.start, l.durable = l.trimming, l.cached
		l.tell()
	}
	return err
}

func (l *lone) compact() error {
	l.r.SetCompaction(&compact.Policy{MaxLag: math.MaxInt64, SegmentBytes: 1000})
	if err := compactNow(l.r); err != nil {
		return err
	}
	if l.r.store.Log().Compaction().Sparse == 0 {
		return errors.New("nothing was compacted")
	}
	return nil
}

func (l *lone) remove() error {
	l.removing = true
	l.tell()
	err := l.n.RemoveReplicas([]string{testGroup})
	l.gone = err == nil
	if l.gone {
		l.tell()
	}
	return err
}

func workAlone(run *vfstest.Run[lonePromise]) error {
	l := &lone{run: run}
	defer func() { l.kill() }()
	for _, step := range []func() error{
		l.open, func() error { return l.write(7) }, l.trim, l.sync, l.compact,
		func() error { return l.write(1) }, l.remove,
	} {
		if err := step(); err != nil {
			return unlessInjected(run, err)
		}
	}
	return nil
}

func recoverAlone(run *vfstest.Run[lonePromise], p lonePromise) error {
	l := &lone{run: run, lonePromise: p}
	defer func() { l.kill() }()
	if p.removing && !p.gone { // a broker repeats a removal until it has seen it succeed
		l.process, _ = startProcess(run.Dir, p.cacheEpoch, run.PowerCut, ReplicaOptions{Group: "other", Machine: new(counter)})
		if err := l.remove(); err != nil {
			return err
		}
		l.kill()
	}
	if l.gone {
		l.lonePromise = lonePromise{cacheEpoch: p.cacheEpoch}
		l.tell()
	}
	if err := l.open(); err != nil {
		return err
	}
	if err := l.check(); err != nil || run.Last {
		return err
	}
	end := l.r.Status().End
	l.written, l.cached, l.durable = end, end, end // it has been elected, and may have shown them to a consumer
	return l.write(1)
}

func (l *lone) check() error {
	status, least := l.r.Status(), l.cached
	if l.run.PowerCut {
		least = l.durable
	}
	if status.End < least || status.End > l.written || status.HighWatermark != status.End || counted(l.r) != int(status.End) ||
		status.Start != l.start && status.Start != l.trimming || status.Epoch <= l.epoch {
		return fmt.Errorf("the replica has applied %d batches and is %+v, after %+v", counted(l.r), status, l.lonePromise)
	}
	records, err := l.records()
	for offset := status.Start; offset < status.End && err == nil; offset++ {
		if r, there := records[offset]; there && r.value != fmt.Sprint(offset) || !there && offset+loneKeys >= status.End {
			err = fmt.Errorf("offset %d holds %+v", offset, r)
		}
	}
	return err
}

var loneReplica = vfstest.Subject[lonePromise]{Work: workAlone, Recover: recoverAlone, Hollow: statedb.ReserveFile}

func TestLoneReplicaCrashesAtEveryChange(t *testing.T) { loneReplica.CrashEverywhere(t) }

func TestLoneReplicaFailsAtEveryChange(t *testing.T) { loneReplica.FailEverywhere(t) }
