// Package shareleader runs package share's state machine for each share partition that this node leads and some member
// uses, and keeps the members' share sessions. It checks no ACL. A Runtime is safe for concurrent use; a Request is not.
//
// A share partition is loaded from the store on first use, in one leader epoch. It is dropped when that epoch ends, its
// stored state is reset, or a write fails, and also once no session uses it and no dead letter is pending. Two rules keep
// a record from coming again once its acceptance has been confirmed:
//
//   - An acknowledgement is confirmed only if its write is committed and the share partition has not been dropped by then.
//     So every later load reads it.
//   - Records go out only if they were acquired within a lease after the start of a write that was not fenced, and a new
//     leader waits that long after it has fenced the old one. So a leader that has been deposed unawares delivers nothing.
//
// A dead record is skipped without a letter only by settings that the controller has confirmed: see cluster.SettingsLease.
package shareleader

import (
	"context"
	"maps"
	"slices"
	"sync"

	"millrace/broker/cluster"
	"millrace/broker/partition"
	"millrace/broker/share"
	"millrace/broker/sharestate"
)

// maxLoaders bounds the share partitions that are being loaded at once. A load is mostly waiting, and the more run
// together, the more share a commit.
const maxLoaders = 256

// Store holds the state of share partitions. It is a *sharecoord.Store.
type Store interface {
	Read(ctx context.Context, key sharestate.Key, leaderEpoch int32) (sharestate.State, error)
	Write(ctx context.Context, writes []sharestate.Write) (wait func() []error)
}

// DeadLetterWriter writes records to their group's dead-letter topic.
type DeadLetterWriter interface {
	// Write returns the offset below which every letter is committed, also with an error. The source led when the call began.
	Write(ctx context.Context, group string, source *partition.Topic, number int32, letters []share.Letters) (next int64, err error)
}

// Options configure New.
type Options struct {
	Cluster     *cluster.Cluster
	Store       Store
	DeadLetters DeadLetterWriter
}

// Runtime holds a node's share partitions and share sessions.
type Runtime struct {
	Options
	ctx   context.Context
	stop  context.CancelFunc
	tasks struct {
		sync.Mutex // so that none starts after Close
		running    sync.WaitGroup
	}
	mu struct { // never held together with a share partition's locks
		sync.Mutex
		partitions map[sharestate.Key]*sharePartition
		sessions   map[sessionKey]*session
		entries    int // of all sessions
		toLoad     []*sharePartition
		loaders    int
	}
}

// New starts nothing until a member fetches.
func New(options Options) *Runtime {
	r := &Runtime{Options: options}
	r.ctx, r.stop = context.WithCancel(options.Cluster.Context)
	r.mu.partitions, r.mu.sessions = map[sharestate.Key]*sharePartition{}, map[sessionKey]*session{}
	return r
}

// Close drops every share partition, and waits for the work in the background. It may be called again.
func (r *Runtime) Close() {
	r.tasks.Lock()
	r.stop()
	r.tasks.Unlock()
	for _, p := range r.all() {
		p.drop(errReloading)
	}
	r.tasks.running.Wait()
}

// spawn does nothing after Close.
func (r *Runtime) spawn(task func()) {
	r.tasks.Lock()
	defer r.tasks.Unlock()
	if r.ctx.Err() == nil {
		r.tasks.running.Go(task)
	}
}

func (r *Runtime) all() []*sharePartition {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.mu.partitions))
}

// Void drops a share partition whose stored state has been reset or deleted, and with it all its locks.
func (r *Runtime) Void(key sharestate.Key) {
	r.mu.Lock()
	p := r.mu.partitions[key]
	r.mu.Unlock()
	if p != nil {
		p.drop(errReloading)
	}
}

// forget removes a share partition that has been dropped.
func (r *Runtime) forget(p *sharePartition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mu.partitions[p.key] == p {
		delete(r.mu.partitions, p.key)
	}
}

func (r *Runtime) queueLoadLocked(p *sharePartition) {
	r.mu.toLoad = append(r.mu.toLoad, p)
	if r.mu.loaders < maxLoaders {
		r.mu.loaders++
		r.spawn(func() {
			for p := r.nextToLoad(); p != nil; p = r.nextToLoad() {
				p.load()
			}
		})
	}
}

func (r *Runtime) nextToLoad() *sharePartition {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.mu.toLoad) == 0 {
		r.mu.toLoad, r.mu.loaders = nil, r.mu.loaders-1
		return nil
	}
	p := r.mu.toLoad[0]
	r.mu.toLoad = r.mu.toLoad[1:]
	return p
}

// Stats describes a share partition.
type Stats struct {
	sharestate.Key
	share.Counts
	Blocked            string // why dead letters cannot be written, or new records do not go out; empty if nothing is blocked
	DeadLettersBlocked bool   // it is the former
}

// Stats describes the share partitions that this node leads and has loaded. Any other that it leads has no record in
// flight, and the store has its other counts.
func (r *Runtime) Stats() (all []Stats) {
	for _, p := range r.all() {
		if s, loaded := p.stats(); loaded {
			all = append(all, s)
		}
	}
	return all
}
