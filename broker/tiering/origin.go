package tiering

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"millrace/broker/metadata"
	"millrace/internal/objstore"
	"millrace/log/remote"
	"millrace/log/remote/pin"
)

// stoppedAfter is far above the time in which a running cluster renews its claims.
const stoppedAfter = time.Hour

// origin is the directory of a cluster that this one was restored from. The store cannot tell a destroyed cluster from a
// stopped one, which needs its objects. So they are left to it until its marker has been deleted.
type origin struct {
	root     string
	restored string // the id of this cluster, which was restored from the other

	claims    []string
	changedAt time.Time // when those were first listed
	swept     pin.Set   // the pins at the last sweep that was whole, or nil

	deleted  int  // by the last sweep
	stranded bool // its cluster is stopped, and it has objects that are not pinned
}

// sweep reports whether this cluster has nothing more to do there.
func (o *origin) sweep(ctx context.Context, store objstore.Store, pins func(context.Context) (pin.Set, error), now time.Time,
) (finished bool, err error) {
	o.deleted = 0
	short, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = objstore.GetBytes(short, store, metadata.RemoteMarker(o.root), 0, objstore.Whole)
	if err == nil {
		return o.watch(ctx, store, pins, now)
	}
	if !errors.Is(err, objstore.ErrNotFound) {
		return false, err
	}
	o.stranded = false
	set, err := pins(ctx)
	if err != nil || o.swept != nil && maps.Equal(set, o.swept) {
		return false, err
	}
	if gone := metadata.ClusterOfRemoteRoot(o.root); len(set.Of(gone)) > 0 { // it was restored too
		return false, pin.Replace(short, store, pin.Pin{Holder: gone}, func() error { return nil })
	}
	kept := false
	o.deleted, err = remote.DeleteWhere(ctx, store, o.root+"/", func(name string) (unwanted, more bool, _ error) {
		pinned := set.Holder(name) != ""
		kept = kept || pinned
		return !pinned, true, nil
	})
	if err == nil && kept {
		o.swept = set
	}
	return err == nil && !kept, err
}

// watch is sweep while the old cluster has its marker. One that runs deletes its own objects.
func (o *origin) watch(ctx context.Context, store objstore.Store, pins func(context.Context) (pin.Set, error), now time.Time,
) (finished bool, err error) {
	short, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var claims []string
	for name, err := range store.List(short, o.root+claimsDir) {
		if err != nil {
			return false, err
		}
		claims = append(claims, name)
	}
	set, err := pins(ctx)
	if err != nil {
		return false, err
	}
	renewed := !o.changedAt.IsZero() && slices.ContainsFunc(claims, func(name string) bool { return !slices.Contains(o.claims, name) })
	if renewed || o.changedAt.IsZero() {
		o.claims, o.changedAt, o.stranded = claims, now, false
		inRoot := func(dir string) bool { return strings.HasPrefix(dir, o.root+"/") }
		return renewed && !slices.ContainsFunc(slices.Collect(maps.Keys(set.Of(o.restored))), inRoot), nil
	}
	if now.Sub(o.changedAt) < stoppedAfter || o.stranded {
		return false, nil
	}
	// This deletes nothing. It may take any time while the listing makes progress.
	_, err = remote.DeleteWhere(ctx, store, o.root+"/", func(name string) (unwanted, more bool, _ error) {
		o.stranded = strings.HasSuffix(name, ".segment") && set.Holder(name) == ""
		return false, !o.stranded, nil
	})
	return false, err
}
