// Package tiering moves the records of the partitions that a node leads to remote storage, and deletes them there.
//
// Each round gives every such partition a task, unless its last one is still running. A task applies retention, uploads
// what is due, and deletes the objects that are of no use. Every step takes effect by a commit in the partition's Raft
// group, so a task may be interrupted anywhere. No request waits for a task.
//
// While the cluster has never had a tiered topic, Run waits for the metadata to change, and nothing else happens.
package tiering

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"millrace/broker/admin"
	"millrace/broker/cluster"
	"millrace/broker/config"
	"millrace/broker/metadata"
	"millrace/internal/objstore"
	"millrace/internal/objstore/s3"
	"millrace/log/remote"
)

const (
	// cacheDir lies in the first data directory.
	cacheDir = "remote-cache"
	// The cache gives its space to the producers of a full disk. It stays small for long, or it would fill the disk again.
	spaceInterval = time.Second
	yieldTime     = time.Hour
)

// Service is one node's.
type Service struct {
	cluster  *cluster.Cluster
	settings config.Remote
	store    objstore.Store // nil unless the node has remote.log.storage.system.enable
	reader   *remote.Reader // likewise
	claims   claims         // the store, for all that deletes
	limit    *rate.Limiter
	slots    chan struct{}
	changed  chan struct{} // the view has
	health   health

	// These belong to Run.
	tasks    map[string]*task // by group, since a reopened replica may lead in the same term as the closed one
	root     root
	removals removals
	pins     pinKeeper
	watching single
	running  sync.WaitGroup
}

// New must come before the cluster's first Reconcile. It does not contact the store.
func New(c *cluster.Cluster) (_ *Service, err error) {
	s := &Service{
		cluster: c, settings: c.Config.Remote, changed: make(chan struct{}, 1), slots: make(chan struct{}, c.Config.Remote.Copiers),
		limit: remote.NewLimiter(c.Config.Remote.CopyBytesPerSec), tasks: map[string]*task{},
	}
	s.root.Service, s.removals.Service, s.pins.Service, s.claims.service = s, s, s, s
	s.pins.seen, s.pins.origins = map[string]time.Time{}, map[string]*origin{}
	c.Subscribe(func() {
		select {
		case s.changed <- struct{}{}:
		default:
		}
	})
	if !s.settings.Enabled {
		return s, nil
	}
	if s.store, err = OpenStore(s.settings); err != nil {
		return nil, fmt.Errorf("cannot use remote.storage.url: %w", err)
	}
	s.claims.Store = s.store
	if !s.settings.BesideData {
		if s.claims.location, err = locationOf(c.Dirs.Path); err != nil {
			return nil, fmt.Errorf("cannot identify the data directory for remote storage: %w", err)
		}
	}
	s.reader, err = remote.NewReader(c.Context, remote.Options{
		Store: s.store, CacheDir: filepath.Join(c.Dirs.Path, cacheDir), CacheBytes: s.settings.CacheBytes,
		BytesPerSec: s.settings.FetchBytesPerSec, Report: func(err error) { s.report(download, err) },
	})
	c.Partitions.Remote = s.reader
	return s, err
}

// OpenStore opens the store that settings name, and makes no request.
func OpenStore(settings config.Remote) (objstore.Store, error) {
	location, err := objstore.ParseURL(settings.URL)
	switch {
	case err != nil:
		return nil, err
	case location.Bucket == "":
		return objstore.Dir(location.Path), nil
	}
	return s3.Open(location, s3.Options{
		Endpoint: settings.Endpoint, Region: settings.Region, AccessKeyID: settings.AccessKeyID, SecretAccessKey: settings.SecretAccessKey,
	})
}

// Describe says where the node's store is, and whether it has a pin of a name, unless that is empty. It returns nil if the
// store is no bucket.
func (s *Service) Describe(ctx context.Context, pinName string) (*admin.RemoteStorage, error) {
	location, _ := objstore.ParseURL(s.settings.URL) // New has checked it, if there is a store
	if s.store == nil || location.Bucket == "" {
		return nil, nil
	}
	described := &admin.RemoteStorage{Bucket: location.Bucket, Prefix: location.Path}
	if pinName == "" {
		return described, nil
	}
	pins, err := s.reader.Pins(ctx)
	described.HasPin = pins[pinName] != nil
	return described, err
}

// Close comes after Run has returned, and the last read.
func (s *Service) Close() {
	if s == nil || s.reader == nil {
		return
	}
	if err := s.reader.Close(); err != nil {
		s.cluster.Logger.Warn().Err(err).Msg("cannot delete the cache of remote storage; the next start tries again")
	}
	s.store.Close()
}

// Run does the rounds until the node stops. Call it once the replicas are open.
func (s *Service) Run(offsets LeaderOffsets) {
	s.pins.offsets = offsets
	defer s.running.Wait()
	ctx := s.cluster.Context
	for ctx.Err() == nil {
		var next <-chan time.Time
		if inUse(s.cluster.View().State) {
			if s.reader != nil {
				s.watching.start(&s.running, func() { s.watchSpace(ctx) })
			}
			s.round(ctx)
			next = time.After(s.settings.TaskInterval)
		} else {
			maps.DeleteFunc(s.tasks, func(_ string, t *task) bool { return !t.busy.Load() })
		}
		s.awaitRound(ctx, next)
	}
}

// awaitRound returns at any change of the metadata if next is nil. A confirmation does not wait for next either, or a rolling
// move of all nodes might leave none to give it.
func (s *Service) awaitRound(ctx context.Context, next <-chan time.Time) {
	for {
		select {
		case <-s.changed:
			if next != nil && !s.claims.owesConfirmation() {
				continue
			}
		case <-next:
		case <-ctx.Done():
		}
		return
	}
}

// watchSpace keeps the cache small while its disk is short of space. It returns once no topic is tiered.
func (s *Service) watchSpace(ctx context.Context) {
	ticker := time.NewTicker(spaceInterval)
	defer ticker.Stop()
	for fullAt := (time.Time{}); inUse(s.cluster.View().State); {
		limit := s.settings.CacheBytes
		if s.cluster.Node.HomeIsFull() {
			fullAt = time.Now()
		}
		if time.Since(fullAt) < yieldTime {
			limit = config.MinRemoteCacheBytes
		}
		s.reader.LimitCache(limit)
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func inUse(state *metadata.State) bool {
	for _, t := range state.Topics {
		if t.Tiered {
			return true
		}
	}
	return len(state.RemoteRemovals) > 0 || len(state.RemoteInherited) > 0
}

func (s *Service) round(ctx context.Context) {
	s.Stats() // notes since when uploads are due
	checked := s.root.check(ctx)
	if s.cluster.Controller.Replica().Status().Err == nil {
		s.removals.begin(ctx, checked)
		s.pins.begin(ctx, checked)
	} else {
		s.pins.notes.Store(nil)
	}
	led := map[string]bool{}
	for p := range s.led() {
		group := p.topic.Local[p.number].Group
		t := s.tasks[group]
		if t == nil {
			t = &task{Service: s, topic: p.topic.ID, number: p.number}
			s.tasks[group] = t
		}
		led[group] = true
		t.busy.start(&s.running, func() { t.run(ctx, p.replica, checked) })
	}
	maps.DeleteFunc(s.tasks, func(group string, t *task) bool { return !led[group] && !t.busy.Load() })
}
