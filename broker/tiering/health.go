package tiering

import (
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"millrace/broker/partition"
	"millrace/log/remote"
	"millrace/replication"
)

// operation is a kind of use of the store.
type operation int

const (
	probe operation = iota
	upload
	download
	deletion
	unpinning
	operations
)

func (o operation) String() string {
	return [...]string{"probe", "upload", "download", "delete", "unpin"}[o]
}

const (
	// A failure counts against the node until the same operation works, or for faultRounds and at least minFaultAge.
	faultRounds = 3
	minFaultAge = time.Minute
	// slowRounds and minSlowAge are how long uploads may be due with none committed, before that is a fault.
	slowRounds = 10
	minSlowAge = 5 * time.Minute
)

// health is what has happened to the node's requests.
type health struct {
	uploaded, deleted atomic.Uint64
	mu                struct {
		sync.Mutex
		failures  [operations]uint64
		last      [operations]error
		lastAt    [operations]time.Time
		waitSince time.Time // since when uploads are known to be due with none committed, or zero
	}
}

func (h *health) progressed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mu.waitSince = time.Time{}
}

// report notes how an operation has ended.
func (s *Service) report(o operation, err error) {
	if s.cluster.Context.Err() != nil || errors.Is(err, errNoRootYet) || errors.Is(err, errDeletionHeld) {
		return
	}
	if err != nil {
		s.cluster.SampledLogger.Error().Err(err).Stringer("operation", o).Msg("cannot use remote storage; trying again")
	}
	h := &s.health
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mu.last[o], h.mu.lastAt[o] = err, time.Now()
	if err != nil {
		h.mu.failures[o]++
	}
}

// ledPartition is a partition that this node leads, of a topic that is or has been tiered.
type ledPartition struct {
	topic   *partition.Topic
	number  int32
	replica *replication.Replica
	status  replication.Status
}

func (s *Service) led() iter.Seq[ledPartition] {
	return func(yield func(ledPartition) bool) {
		for t := range s.cluster.View().Topics() {
			for i := int32(0); t.Tiered && int(i) < len(t.Local); i++ {
				if r, status, err := t.Leader(i, -1); err == nil && !yield(ledPartition{t, i, r, status}) {
					return
				}
			}
		}
	}
}

// Stats describe the partitions that the node leads, and its use of the store.
type Stats struct {
	remote.Stats
	RemoteBytes int64
	// LagBytes are in the segments that are due for upload, and Lag is the time since the oldest of them was last written.
	LagBytes int64
	Lag      time.Duration
	// BlockedBytes are in the closed segments that an open transaction keeps from being uploaded.
	BlockedBytes   int64
	UploadedBytes  uint64
	DeletedObjects uint64
	Operations     []Operation
}

// Operation is a kind of request to the store.
type Operation struct {
	Name     string
	Failures uint64
	Err      error // of the last one, if that is recent
}

// Stats touches neither the disk nor the store. It reports whether the node or the cluster uses tiered storage.
func (s *Service) Stats() (stats Stats, used bool) {
	used = inUse(s.cluster.View().State)
	if s.reader != nil {
		stats.Stats = s.reader.Stats()
	}
	now := time.Now()
	for p := range s.led() {
		stats.RemoteBytes += p.status.Remote.Bytes()
		ifStable := p.status
		ifStable.Stable = p.status.HighWatermark
		for _, segment := range due(p.replica.Log().Segments(), ifStable, p.topic.Config, now.UnixMilli()) {
			if segment.End.Offset > p.status.Stable {
				stats.BlockedBytes += segment.Size
				continue
			}
			stats.LagBytes, stats.Lag = stats.LagBytes+segment.Size, max(stats.Lag, now.Sub(time.UnixMilli(segment.LastAppend)))
		}
	}
	h := &s.health
	stats.UploadedBytes, stats.DeletedObjects = h.uploaded.Load(), h.deleted.Load()
	h.mu.Lock()
	defer h.mu.Unlock()
	for o := range operations {
		one := Operation{Name: o.String(), Failures: h.mu.failures[o]}
		if used && now.Sub(h.mu.lastAt[o]) < max(faultRounds*s.settings.TaskInterval, minFaultAge) {
			one.Err = h.mu.last[o]
		}
		stats.Operations = append(stats.Operations, one)
	}
	if stats.LagBytes == 0 {
		h.mu.waitSince = time.Time{}
	} else if h.mu.waitSince.IsZero() {
		h.mu.waitSince = now
	}
	return stats, used || s.reader != nil
}

// Faults say what is wrong with the node's use of the store. Each completes a sentence that begins "node N".
func (s *Service) Faults() (faults []string) {
	stats, _ := s.Stats()
	if inUse(s.cluster.View().State) {
		faults = append(s.claims.faults(), s.pins.faults()...)
	}
	behind := ""
	if stats.LagBytes > 0 {
		behind = fmt.Sprintf("is %s and %s behind with uploads, and ", humanize.IBytes(uint64(stats.LagBytes)), stats.Lag.Round(time.Second))
	}
	attempts := [operations]string{"use", "upload to", "read from", "delete from", "release pinned objects in"}
	for i, o := range stats.Operations {
		if o.Err != nil {
			faults, behind = append(faults, fmt.Sprintf("%scannot %s remote storage: %v", behind, attempts[i], o.Err)), ""
		}
	}
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	since := s.health.mu.waitSince
	if waited := time.Since(since); behind != "" && !since.IsZero() && waited > max(slowRounds*s.settings.TaskInterval, minSlowAge) {
		faults = append(faults, fmt.Sprintf("%shas finished none for %s: remote storage is slow, or the copy rate is limited",
			behind, waited.Round(time.Second)))
	}
	return faults
}
