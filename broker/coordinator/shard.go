package coordinator

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/coordinator/machine"
	"millrace/protocol/batch"
	"millrace/replication"
)

const (
	// loadWait is how long a request waits for a load. Most take far less, and a client that is
	// told to retry backs off for longer.
	loadWait = 250 * time.Millisecond
	// failureBackoff limits how often the log on a failing disk is loaded.
	failureBackoff = time.Second
	// timePerMiB is added to CommitTimeout, so that one group's large batch does not time out the whole partition.
	timePerMiB = 250 * time.Millisecond
)

// shard runs the machine of one replica. Only its goroutine loads the machine, releases replies and drops the machine.
type shard[M Machine] struct {
	runtime   *Runtime[M]
	partition int
	replica   *replication.Replica
	ctx       context.Context
	stop      context.CancelFunc
	wake      chan struct{}

	storeMu sync.Mutex // from taking a batch until it is stored; taken before mu
	mu      struct {
		sync.Mutex
		instance   *instance[M]  // nil unless a machine is loaded
		loaded     chan struct{} // made by a request that waits, and closed when a load ends
		unreadable bool          // the last load failed
	}
}

// instance is a loaded machine with its unfinished writes. The shard's mu guards it.
type instance[M Machine] struct {
	epoch   int32
	machine M
	out     Outbox
	wakeAt  time.Time // when the shard's goroutine next wakes without a signal
	failure error     // of a store; storeMu guards it
	due     time.Time // of the last batch stored; storeMu guards it
}

func (s *shard[M]) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *shard[M]) do(p *Pending, arrived time.Time, operation func(M, machine.Token, *Outbox)) (*instance[M], *kerr.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mu.instance == nil && s.refusalLocked() == kerr.CoordinatorLoadInProgress {
		s.awaitLoadLocked(arrived.Add(loadWait))
	}
	t := s.mu.instance
	if t == nil || s.replica.HasWithdrawn() { // the shard's goroutine cannot drop a machine while it waits for a hung disk
		return nil, s.refusalLocked()
	}
	operation(t.machine, t.out.register(p), &t.out)
	s.wakeIfNeededLocked(t)
	return t, nil
}

func (s *shard[M]) update(operation func(M, *Outbox)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.mu.instance; t != nil {
		operation(t.machine, &t.out)
		s.wakeIfNeededLocked(t)
	}
}

func (s *shard[M]) wakeIfNeededLocked(t *instance[M]) {
	if t.out.hasUntaken() || t.machine.NextDeadline().Before(t.wakeAt) {
		s.signal()
	}
}

func (s *shard[M]) refusalLocked() *kerr.Error {
	switch {
	case s.ctx.Err() != nil || s.replica.Status().Err != nil:
		return kerr.NotCoordinator
	case s.mu.unreadable:
		return kerr.CoordinatorNotAvailable
	}
	return kerr.CoordinatorLoadInProgress
}

// awaitLoadLocked releases the lock while it waits.
func (s *shard[M]) awaitLoadLocked(until time.Time) {
	if s.mu.loaded == nil {
		s.mu.loaded = make(chan struct{})
	}
	loaded := s.mu.loaded
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-loaded:
	case <-time.After(time.Until(until)):
	}
}

func (s *shard[M]) run() {
	s.replica.Watch(s.wake, s.replica.Status())
	defer s.replica.Unwatch(s.wake)
	for s.ctx.Err() == nil {
		// An earlier machine of this epoch may have left batches that are still to be committed.
		status := s.replica.Status()
		if status.Err != nil || status.HighWatermark < status.End {
			s.sleep(nil)
			continue
		}
		if err := s.lead(status); s.ctx.Err() == nil && !errors.Is(err, replication.ErrNotLeader) {
			s.runtime.sampledLogger.Error().Err(err).Int("partition", s.partition).Msg("a coordinator has stopped, and will load its log again")
			select {
			case <-time.After(failureBackoff):
			case <-s.ctx.Done():
			}
		}
	}
}

func (s *shard[M]) sleep(wakeAt <-chan time.Time) {
	select {
	case <-s.wake:
	case <-wakeAt:
	case <-s.ctx.Done():
	}
}

// lead loads a machine and serves with it. It returns why that has ended.
func (s *shard[M]) lead(status replication.Status) error {
	t := &instance[M]{epoch: status.Epoch, machine: s.runtime.options.NewMachine(int32(s.partition), status.Epoch)}
	if err := load(s.ctx, s.replica.Log(), status.Start, status.HighWatermark, t.machine); err != nil {
		for _, segment := range s.replica.Log().Segments() {
			s.replica.Verify(segment.Start.Offset)
		}
		s.install(nil, true)
		return err
	}
	t.machine.Loaded(time.Now())
	s.install(t, false)
	defer func() {
		s.storeMu.Lock() // or a batch of this machine could land behind the next one's load
		defer s.storeMu.Unlock()
		s.install(nil, false)
	}()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for s.ctx.Err() == nil {
		s.storeMu.Lock()
		w, wakeAt, err := s.advance(t)
		if w != nil {
			s.store(t, w)
		}
		s.storeMu.Unlock()
		if err != nil {
			return err
		}
		if w == nil {
			timer.Reset(time.Until(wakeAt))
			s.sleep(timer.C)
		}
	}
	return s.ctx.Err()
}

func (s *shard[M]) install(t *instance[M], unreadable bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.mu.instance; old != nil {
		old.out.refuseAll()
	}
	if s.mu.loaded != nil {
		close(s.mu.loaded)
	}
	s.mu.instance, s.mu.loaded, s.mu.unreadable = t, nil, unreadable
}

// advance sends the replies whose records are committed, and runs the timers. It returns the next batch
// to store, or else when to wake.
func (s *shard[M]) advance(t *instance[M]) (w *write, wakeAt time.Time, err error) {
	status := s.replica.Status()
	if status.Err != nil || status.Epoch != t.epoch {
		return nil, wakeAt, replication.ErrNotLeader
	}
	if t.failure != nil {
		return nil, wakeAt, t.failure
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t.out.release(status.HighWatermark)
	now := time.Now()
	if !t.machine.NextDeadline().After(now) {
		t.machine.Tick(now, &t.out)
	}
	t.wakeAt = t.machine.NextDeadline()
	if t.out.taken > 0 {
		if due := t.out.writes[0].due; !due.After(now) {
			return nil, wakeAt, replication.ErrTimeout
		} else if due.Before(t.wakeAt) {
			t.wakeAt = due
		}
	}
	return t.out.take(), t.wakeAt, nil
}

func (s *shard[M]) storeAll(t *instance[M]) {
	for t.failure == nil {
		s.mu.Lock()
		w := t.out.take()
		s.mu.Unlock()
		if w == nil {
			return
		}
		s.store(t, w)
	}
}

// store runs outside mu, so that operations fill the next batch meanwhile.
func (s *shard[M]) store(t *instance[M], w *write) {
	now := time.Now()
	data, h := w.data, w.header
	if data == nil {
		data, h = w.records.Finish(now.UnixMilli())
	}
	receipt, err := s.replica.AppendIn(t.epoch, data, h, acceptAll)
	t.due = dueAfter(t.due, now.Add(s.runtime.options.CommitTimeout), h.Size)
	w.end, w.due, t.failure = receipt.Header.NextOffset(), t.due, err
}

// dueAfter is when a batch must be committed. It cannot be before the batch ahead of it.
func dueAfter(ahead, timeout time.Time, bytes int64) time.Time {
	if ahead.After(timeout) {
		timeout = ahead
	}
	return timeout.Add(time.Duration(bytes>>20) * timePerMiB)
}

// acceptAll accepts every batch, since the machine has already acted on it.
func acceptAll(_ replication.StateMachine, h batch.Header, _ []batch.Header) (batch.Header, bool, error) {
	return h, false, nil
}
