// Package delivery holds what "produce" and "bench" share as producers: their options, and the decision to
// give up on records that are not acknowledged.
package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/cmd/millrace/internal/client"
)

const (
	// Timeout is how long a producer may make no progress: enough for a failover or a restart.
	Timeout = 15 * time.Second
	// checkInterval is how often a Watch polls the producer.
	checkInterval = 250 * time.Millisecond
)

// A stallTimer measures how long a producer has waited without progress, not counting throttle time.
type stallTimer struct {
	position int64
	since    time.Time
}

// observe returns the length of the stall so far. The position is any number that changes as the producer advances.
func (s *stallTimer) observe(now time.Time, position int64, waiting bool, throttledUntil time.Time) time.Duration {
	if !waiting || position != s.position || s.since.IsZero() || now.Before(throttledUntil) {
		s.position, s.since = position, now
	}
	return now.Sub(s.since)
}

// A Watch decides when a producer gives up, since franz-go retries silently. franz-go's own timeout does not fit: it
// counts from a record's timestamp, and includes the time spent behind other records or throttled by a quota. Pass the
// Watch to kgo.WithHooks.
type Watch struct {
	mu struct {
		sync.Mutex
		throttledUntil time.Time // for records that were acknowledged
		nodes          map[int32]*watchedNode
	}
}

type watchedNode struct {
	address    string
	hasRecords bool  // some have been queued for it
	answered   bool  // at any time
	failure    error // of the latest dial

	throttledUntil time.Time
}

func (w *Watch) nodeLocked(id int32) *watchedNode {
	if w.mu.nodes == nil {
		w.mu.nodes = map[int32]*watchedNode{}
	}
	if w.mu.nodes[id] == nil {
		w.mu.nodes[id] = &watchedNode{}
	}
	return w.mu.nodes[id]
}

// OnBrokerConnect records the result of a dial.
func (w *Watch) OnBrokerConnect(b kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if b.NodeID < 0 || errors.Is(err, context.Canceled) { // seeds have negative ids
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	n := w.nodeLocked(b.NodeID)
	n.address, n.failure = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))), err
	n.answered = n.answered || err == nil
}

// OnProduceRecordPartitioned records that a leader has records queued for it.
func (w *Watch) OnProduceRecordPartitioned(_ *kgo.Record, leader int32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodeLocked(leader).hasRecords = true
}

// OnBrokerThrottle records a broker's throttle time.
func (w *Watch) OnBrokerThrottle(b kgo.BrokerMetadata, wait time.Duration, _ bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodeLocked(b.NodeID).throttledUntil = time.Now().Add(wait)
}

// OnProduceBatchWritten excuses the throttle time of the response that acknowledged a batch. A rejected batch is
// throttled too, at every retry, so excusing that time would mean never giving up.
func (w *Watch) OnProduceBatchWritten(b kgo.BrokerMetadata, _ string, _ int32, _ kgo.ProduceBatchMetrics) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if until := w.nodeLocked(b.NodeID).throttledUntil; until.After(w.mu.throttledUntil) {
		w.mu.throttledUntil = until
	}
}

// Start returns the context to produce with. When the Watch gives up, it cancels the context with the reason as its
// cause. poll returns the producer's position, and whether any record awaits an acknowledgement.
func (w *Watch) Start(parent context.Context, cl *client.Client, topic string, poll func() (int64, bool),
) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	var watching sync.WaitGroup
	watching.Go(func() { cancel(w.run(ctx, cl, topic, poll)) })
	return ctx, func() {
		cancel(nil)
		watching.Wait()
	}
}

func (w *Watch) run(ctx context.Context, cl *client.Client, topic string, poll func() (int64, bool)) error {
	var timer stallTimer
	for ticks := time.Tick(checkInterval); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return nil
		}
		position, waiting := poll()
		w.mu.Lock()
		stalled := timer.observe(time.Now(), position, waiting, w.mu.throttledUntil)
		w.mu.Unlock()
		if stalled >= Timeout {
			return w.timedOut()
		}
		if stalled < client.DialTimeout {
			continue
		}
		if err := w.checkLeaders(ctx, cl, topic); err != nil {
			return err
		}
	}
}

// checkLeaders fails if records wait for a leader that has never answered. A node that is down would have lost its
// leadership by now, so its advertised address must be wrong, and waiting would not help.
func (w *Watch) checkLeaders(ctx context.Context, cl *client.Client, name string) error {
	neverAnswered := func(n *watchedNode) bool { return n.hasRecords && !n.answered }
	if len(w.dialFailures(neverAnswered)) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, client.DialTimeout)
	defer cancel()
	topic, _ := cl.Topic(ctx, name) // if the cluster does not say, the records get their full time
	failures := w.dialFailures(neverAnswered)
	for _, p := range topic.Partitions.Sorted() {
		if failure, failed := failures[p.Leader]; failed {
			return client.Unreachablef("node %d leads partition %d, and nothing answers at %s; %s",
				p.Leader, p.Partition, failure, client.AdvertiseHint)
		}
	}
	return nil
}

// dialFailures gives the address and the error of each chosen node whose latest dial failed.
func (w *Watch) dialFailures(chosen func(*watchedNode) bool) map[int32]string {
	w.mu.Lock()
	defer w.mu.Unlock()
	failures := map[int32]string{}
	for id, n := range w.mu.nodes {
		if n.failure != nil && chosen(n) {
			failures[id] = fmt.Sprintf("%s (%v)", n.address, client.Cause(n.failure))
		}
	}
	return failures
}

// UnreachableNodes returns an error that names the nodes whose latest dial failed, or nil if there are none.
func (w *Watch) UnreachableNodes() error {
	failures := slices.Sorted(maps.Values(w.dialFailures(func(*watchedNode) bool { return true })))
	if len(failures) == 0 {
		return nil
	}
	return client.Unreachablef("no acknowledgement, so it may or may not be stored: nothing answers at %s; %s",
		strings.Join(failures, ", "), client.AdvertiseHint)
}

// timedOut is the error for a stall. It cannot name the error code that franz-go was retrying, which franz-go hides.
func (w *Watch) timedOut() error {
	return cmp.Or(w.UnreachableNodes(), fmt.Errorf("no acknowledgement in %v, so it may or may not be stored; "+
		"check that the broker is running, and that the topic has its min.insync.replicas", Timeout))
}
