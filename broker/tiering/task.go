package tiering

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/log"
	"millrace/log/remote"
	"millrace/log/remote/manifest"
	"millrace/protocol/batch"
	"millrace/replication"
	"millrace/replication/raftlog"
)

const (
	// A commit costs a sync on every replica, so small segments share one.
	commitBytes    = 64 << 20
	commitSegments = manifest.PageSize

	// A write that has failed may still take effect. So a search for abandoned objects is repeated after lateRounds, and
	// then every sweepRounds.
	lateRounds  = 10
	sweepRounds = 120
)

// task is the work on one partition that this node leads. Its goroutine owns its fields.
type task struct {
	*Service
	topic  metadata.TopicID
	number int32
	busy   single

	replica   *replication.Replica
	term      int32
	collected batch.Offset // no object that ends at or below it is left
	sweepIn   int          // rounds until the next search for abandoned objects
	sweptOnce bool         // since the last write that may have abandoned one
}

// now is the partition as it is at one moment.
type now struct {
	*partition.Topic
	status replication.Status
}

// look fails once the node no longer leads in the task's term.
func (t *task) look() (now, error) {
	topic := t.cluster.View().TopicByID(t.topic)
	r, status, err := topic.Leader(t.number, -1)
	if err != nil || r != t.replica || status.Epoch != t.term {
		return now{}, replication.ErrNotLeader
	}
	return now{topic, status}, nil
}

func (t *task) run(ctx context.Context, r *replication.Replica, checked *rootCheck) {
	if term := r.Status().Epoch; term != t.term || r != t.replica {
		t.replica, t.term = r, term
		t.suspectAbandoned()
	}
	// A change that an earlier task gave up waiting for must be decided before the manifest is acted on.
	if tail, err := t.replica.Acknowledged(); err != nil || await(ctx, tail) != nil {
		return
	}
	if t.expire(ctx) != nil || !checked.passes() {
		return
	}
	w := &remote.Writer{
		Store: &t.claims, Reader: t.reader, Dir: t.cluster.State().RemoteDir(t.topic, t.number), Term: t.term, Limit: t.limit,
		MayYield: whileAhead(r.Log().Tail, time.Now),
	}
	// A partition with a backlog gives its slot up after each commit, and stops for retention after an interval.
	for began, more := time.Now(), true; more; {
		if !t.takeSlot(ctx) {
			return
		}
		var settled bool
		more, settled = t.upload(ctx, w)
		if overdue := time.Since(began) > t.settings.TaskInterval; settled && (!more || overdue) {
			began, more = time.Now(), more && t.expire(ctx) == nil
			t.collect(ctx, w)
		}
		<-t.slots
	}
}

// takeSlot gives up after an interval, so that retention goes on while the store hangs.
func (t *task) takeSlot(ctx context.Context) bool {
	select {
	case t.slots <- struct{}{}:
		return true
	case <-time.After(t.settings.TaskInterval):
	case <-ctx.Done():
	}
	return false
}

func (t *task) suspectAbandoned() { t.sweepIn, t.sweptOnce = 0, false }

func await(ctx context.Context, receipt replication.Receipt) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return receipt.Wait(ctx)
}

func (t *task) commit(ctx context.Context, change manifest.Change) error {
	// A follower acknowledges nothing while it syncs the batches before a meta entry. Asked first, it syncs most of them meanwhile.
	if tail, err := t.replica.Acknowledged(); err == nil {
		_ = await(ctx, tail.OnDisk()) // the commit has the same obstacle, and reports it
	}
	receipt, err := t.replica.ChangeRemote(t.term, change)
	if err == nil {
		err = await(ctx, receipt)
	}
	if err != nil || change.Clear {
		t.suspectAbandoned()
	}
	return err
}

// expire moves the log's start past what retention, or the end of tiering, gives up. It fails only if a commit does.
func (t *task) expire(ctx context.Context) error {
	p, err := t.look()
	m := p.status.Remote
	switch {
	case err != nil || m == nil: // each replica applies retention to a log that is all local
		return err
	case !p.Config.Tiering.Enabled && !t.confirmDisabled(ctx):
		return nil
	case !p.Config.Tiering.Enabled, m.End() < p.status.LocalStart:
		return t.moveStart(ctx, p, manifest.Change{Start: p.status.LocalStart, Clear: true})
	}
	localBytes, err := bytesFrom(t.replica, m.End())
	if err != nil {
		localBytes = 0 // which keeps more
	}
	var keep log.Retention
	keep.Millis, keep.Bytes = p.Config.TotalRetention()
	readCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	start, expiredBytes, err := t.reader.Expire(readCtx, m, keep, time.Now().UnixMilli(), localBytes)
	if start == m.Start && (err != nil || expiredBytes == m.ExpiredBytes) { // the reader has reported the error
		return nil
	}
	return t.moveStart(ctx, p, manifest.Change{Start: start, ExpiredBytes: &expiredBytes})
}

func (t *task) moveStart(ctx context.Context, p now, change manifest.Change) error {
	if change.Start > p.status.Start {
		t.cluster.Logger.Info().Str("topic", p.Name).Int32("partition", t.number).Int64("from", int64(p.status.Start)).
			Int64("to", int64(change.Start-1)).Bool("remote.storage.enable",
			p.Config.Tiering.Enabled).Msg("deleting records from remote storage")
	}
	return t.commit(ctx, change)
}

// confirmDisabled asks the controller, since this node's metadata may be older than that of the leader that uploaded.
func (t *task) confirmDisabled(ctx context.Context) bool {
	state, err := t.cluster.CurrentState(ctx)
	if err != nil {
		return false
	}
	topic := state.TopicByID(t.topic)
	return topic != nil && !topic.WantsTiering()
}

// bytesFrom is the size of the local batches from an offset on. Those before it are in remote storage, and count there.
func bytesFrom(r *replication.Replica, from batch.Offset) (bytes int64, err error) {
	for _, s := range r.Log().Segments() {
		switch {
		case s.Start.Offset >= from:
			bytes += s.Size
		case s.End.Offset > from:
			span, err := r.Log().Span(from, log.Bounds{Limit: s.End.Offset, MaxBytes: math.MaxInt32})
			if err != nil {
				return 0, err
			}
			bytes += span.Length
			span.Release()
		}
	}
	return bytes, nil
}

// upload makes at most one commit. It reports whether there may be more to do, and whether no change awaits its commit.
func (t *task) upload(ctx context.Context, w *remote.Writer) (more, settled bool) {
	p, err := t.look()
	if err != nil {
		return false, false
	}
	change := manifest.Change{Dir: w.Dir}
	if refs := p.status.Remote.FullPage(); refs != nil {
		var page manifest.Ref
		if page, err = w.WritePage(ctx, refs); err == nil {
			change.Add = []manifest.Ref{page}
		}
	} else {
		change.Add, err = t.uploadSegments(ctx, w, p)
	}
	if err != nil {
		t.suspectAbandoned()
	}
	overtaken := errors.Is(err, replication.ErrNotLeader) || errors.Is(err, log.ErrOutOfRange) || errors.Is(err, log.ErrClosed)
	if err != nil && !overtaken || change.Add != nil {
		t.report(upload, err)
	}
	if change.Add == nil {
		return false, true
	}
	if t.commit(ctx, change) != nil {
		return false, false
	}
	t.health.progressed()
	return err == nil, true
}

// uploadSegments returns those that it has uploaded, also after an error.
func (t *task) uploadSegments(ctx context.Context, w *remote.Writer, p now) (refs []manifest.Ref, err error) {
	from := firstPending(p.status)
	for _, s := range due(t.replica.Log().Segments(), p.status, p.Config, time.Now().UnixMilli()) {
		ref, err := t.uploadSegment(ctx, w, s, from)
		if damage, damaged := errors.AsType[*remote.DamagedSourceError](err); damaged {
			t.replica.Verify(damage.Offset)
		} else if err != nil {
			t.replica.VerifyFile(err)
		}
		if err != nil {
			return refs, err
		}
		t.health.uploaded.Add(uint64(ref.Bytes))
		refs, from = append(refs, ref), ref.To
		if len(refs) == commitSegments || manifest.Size(refs) >= commitBytes {
			break
		}
	}
	return refs, nil
}

func (t *task) uploadSegment(ctx context.Context, w *remote.Writer, s log.Extent, from batch.Offset) (manifest.Ref, error) {
	p, err := t.look()
	if err != nil {
		return manifest.Ref{}, err
	}
	_, status, aborted, err := p.Reader(t.number, t.term)
	if err != nil {
		return manifest.Ref{}, replication.ErrNotLeader
	}
	if from < status.LocalStart { // the transactions below that have been forgotten
		return manifest.Ref{}, log.ErrOutOfRange
	}
	span, err := t.replica.Log().Span(from, log.Bounds{Limit: s.End.Offset, MaxBytes: math.MaxInt64 / 2, AtLeastOne: true})
	if err != nil {
		return manifest.Ref{}, err
	}
	defer span.Release()
	segment := remote.Segment{
		Bytes: span.Range, From: from, To: s.End.Offset, Sparse: s.Sparse, Date: date(s, p.Config), EpochAt: t.replica.Epochs().At,
		KeyFilters: p.Config.KeyIndex,
	}
	for r := range aborted.Overlapping(segment.From, segment.To) {
		segment.Aborted = append(segment.Aborted, remote.Aborted(r))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer t.whileLeading(cancel)()
	return w.Upload(ctx, segment)
}

// whileLeading cancels an upload that could no longer be committed, and that might outlast its topic's removal.
func (t *task) whileLeading(cancel context.CancelCauseFunc) (stop func()) {
	ticker, stopped, ended := time.NewTicker(min(t.settings.TaskInterval, time.Second)), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for {
			select {
			case <-ticker.C:
				if _, err := t.look(); err != nil {
					cancel(err)
				}
			case <-stopped:
				return
			}
		}
	}()
	return func() {
		ticker.Stop()
		close(stopped)
		<-ended
	}
}

// collect deletes expired objects, and now and then searches for abandoned ones.
func (t *task) collect(ctx context.Context, w *remote.Writer) {
	if !t.claims.mayDelete() {
		return
	}
	tail, err := t.replica.Acknowledged()
	if err != nil || await(ctx, tail) != nil {
		return
	}
	p, err := t.look()
	if err != nil {
		return
	}
	sweep := remote.Sweep{Manifest: p.status.Remote, Start: p.status.Start}
	if sweep.Manifest != nil { // otherwise the start may be this replica's own, but then no object is of use
		sweep.Start = sweep.Manifest.Start
	}
	t.sweepIn--
	if t.sweepIn < 0 {
		// A forced recovery may have lost a part of the manifest, whose objects may be the last copy of their records.
		sweep.Abandoned = func(term int32) bool { return !raftlog.ForcedSince(uint64(term), uint64(t.term)) }
	} else if sweep.Start <= t.collected {
		return
	}
	deleted, err := w.Collect(ctx, sweep)
	t.health.deleted.Add(uint64(deleted))
	if err != nil {
		t.report(deletion, fmt.Errorf("collect objects: %w", err))
		return
	}
	t.report(deletion, nil)
	t.collected = sweep.Start
	if sweep.Abandoned != nil {
		t.sweepIn = lateRounds
		if t.sweptOnce {
			t.sweepIn = sweepRounds
		}
		t.sweptOnce = true
	}
}
