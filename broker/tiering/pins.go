package tiering

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"millrace/broker/metadata"
	"millrace/log/remote/pin"
	"millrace/protocol/batch"
	"millrace/replication"
)

// LeaderOffsets asks the leaders of Raft groups, and leaves out those that do not answer.
type LeaderOffsets func(ctx context.Context, groups []string) map[string]replication.PartitionOffsets

// pinKeeper ends the pins that nobody needs, on the controller's leader: that of a killed backup, and a restored cluster's own as
// its records expire. The old cluster then deletes those objects, or this one does if the old one is gone.
type pinKeeper struct {
	*Service
	offsets LeaderOffsets
	busy    single
	runIn   int                  // rounds
	seen    map[string]time.Time // when each pin with a lifetime was first listed
	origins map[string]*origin   // by directory
	notes   atomic.Pointer[[]string]
}

func (p *pinKeeper) begin(ctx context.Context, checked *rootCheck) {
	p.busy.start(&p.running, func() {
		p.runIn--
		if p.runIn > 0 || !checked.passes() {
			return
		}
		set, err := p.dropLapsed(ctx)
		if err == nil && len(p.cluster.State().RemoteInherited) > 0 {
			err = errors.Join(p.narrow(ctx, set), p.sweepOrigins(ctx))
		}
		if err == nil {
			p.runIn = lateRounds
		}
		p.report(unpinning, err)
	})
}

// faults is for Service.Faults.
func (p *pinKeeper) faults() []string {
	if notes := p.notes.Load(); notes != nil {
		return *notes
	}
	return nil
}

// dropLapsed needs no claim, since a backup that is still running notices, and fails.
func (p *pinKeeper) dropLapsed(ctx context.Context) (pin.Set, error) {
	set, err := p.reader.Pins(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	maps.DeleteFunc(p.seen, func(name string, _ time.Time) bool { return set[name] == nil })
	for name, one := range set {
		switch since, seen := p.seen[name]; {
		case one.LifetimeMillis == 0:
		case !seen:
			p.seen[name] = time.Now()
		case time.Since(since).Milliseconds() > one.LifetimeMillis:
			if err := p.store.Delete(ctx, []string{name}); err != nil {
				return nil, fmt.Errorf("a backup to %s did not finish, and its pin keeps all objects: %w", one.Holder, err)
			}
			p.cluster.Logger.Warn().Str("holder", one.Holder).Msg("dropped the pin of a backup that did not finish")
		}
	}
	return set, nil
}

// narrow leaves in the cluster's own pin only the offsets that its partitions still have.
func (p *pinKeeper) narrow(ctx context.Context, set pin.Set) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	state := p.cluster.State()
	pinned := set.Of(state.ClusterID)
	groups := groupsByDir(state, pinned)
	leaders := p.offsets(ctx, slices.Collect(maps.Values(groups)))
	needed := pinned.Since(func(dir string) batch.Offset {
		if group, exists := groups[dir]; exists {
			return leaders[group].Start // which is 0 if no leader has answered
		}
		return math.MaxInt64 // every inherited topic was in the cluster's first metadata, so this one has been deleted
	})
	if maps.EqualFunc(needed, pinned, slices.Equal) {
		return nil
	}
	// A backup that is taking its point may have seen earlier starts, and has pinned only the cluster's own directory so far.
	set, err := p.reader.Pins(ctx)
	if err != nil {
		return err
	}
	for _, one := range set {
		if one.All == state.RemoteRoot+"/" {
			return nil
		}
	}
	if !p.claims.mayDelete() {
		return errDeletionHeld
	}
	return pin.Replace(ctx, &p.claims, pin.Pin{Holder: state.ClusterID, Ranges: needed}, func() error { return nil })
}

// groupsByDir finds the partitions that directories belong to. A restore keeps the topics' ids, so only the root differs.
func groupsByDir(state *metadata.State, pinned pin.Ranges) map[string]string {
	belowRoot := func(dir string) string { return dir[strings.IndexByte(dir, '/')+1:] }
	all, groups := map[string]string{}, map[string]string{}
	for _, t := range state.Topics {
		for i := range int32(len(t.Partitions)) {
			all[belowRoot(state.RemoteDir(t.ID, i))] = t.Group(i)
		}
	}
	for dir := range pinned {
		if group, exists := all[belowRoot(dir)]; exists {
			groups[dir] = group
		}
	}
	return groups
}

// sweepOrigins deletes what is not pinned in the directories of the old clusters that are gone.
func (p *pinKeeper) sweepOrigins(ctx context.Context) error {
	state := p.cluster.State()
	var notes, done []string
	var failure error
	for _, root := range state.RemoteInherited {
		if p.origins[root] == nil {
			p.origins[root] = &origin{root: root, restored: state.ClusterID}
		}
		o := p.origins[root]
		finished, err := o.sweep(ctx, &p.claims, p.reader.Pins, time.Now())
		p.health.deleted.Add(uint64(o.deleted))
		failure = errors.Join(failure, err)
		if finished {
			done = append(done, root)
		} else if o.stranded {
			notes = append(notes, fmt.Sprintf("keeps objects in remote storage that only cluster %s may need, which this one was restored from, "+
				"and which has long been stopped: if that is gone for good, delete %s", metadata.ClusterOfRemoteRoot(root), metadata.RemoteMarker(root)))
		}
	}
	p.notes.Store(&notes)
	if done != nil {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		_ = p.cluster.Controller.Propose(ctx, metadata.Command{ChangeRemote: &metadata.ChangeRemote{Disinherit: done}}) // or in the next run
	}
	return failure
}
