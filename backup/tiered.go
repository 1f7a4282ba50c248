package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"millrace/backup/advice"
	"millrace/backup/repository"
	"millrace/broker/admin"
	"millrace/broker/config"
	"millrace/broker/metadata"
	"millrace/internal/objstore"
	"millrace/log/remote"
	"millrace/log/remote/manifest"
	"millrace/log/remote/pin"
	"millrace/protocol/batch"
)

// references is how a run refers to the objects of tiered topics. It does so only if the backup is in their bucket, so
// that a backup never needs more than the place that it is in.
type references struct {
	bucket *repository.Bucket
	prefix string // of the cluster's remote storage
	root   string
	ranges pin.Ranges // of the generations, and of this run's points
}

// findReferences returns nil if the run must copy all records.
func (r *run) findReferences(ctx context.Context, state *metadata.State, c *catalog) (*references, error) {
	bucket, isBucket := r.repo.(*repository.Bucket)
	if !isBucket || state.RemoteRoot == "" {
		return nil, nil
	}
	reply, err := r.cluster.Ask(admin.Request{RemoteStorage: new("")})
	if err != nil || reply.RemoteStorage == nil || reply.RemoteStorage.Bucket != bucket.Location().Bucket {
		return nil, err
	}
	refs := &references{bucket: bucket, prefix: reply.RemoteStorage.Prefix, root: state.RemoteRoot, ranges: pin.Ranges{}}
	store := bucket.Beside(refs.prefix)
	_, err = objstore.GetBytes(ctx, store, metadata.RemoteMarker(refs.root), 0, objstore.Whole)
	switch {
	case errors.Is(err, objstore.ErrNotFound): // another server has a bucket of the same name
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("a backup in the bucket of the cluster's remote storage must be able to read that: %w", err)
	case c.generations.Damage() != nil: // only the pin says what that generation refers to
		refs.ranges, err = pin.Of(ctx, store, bucket.Path(""))
	}
	refs.ranges.Merge(c.pinned[refs.prefix])
	return refs, err
}

func setPin(ctx context.Context, bucket *repository.Bucket, prefix string, p pin.Pin, confirm func() error) error {
	return pinFailure(p.Holder, repository.Retry(ctx, func() error { return pin.Replace(ctx, bucket.Beside(prefix), p, confirm) }))
}

func pinFailure(holder string, err error) error {
	if err != nil {
		err = fmt.Errorf("cannot change which objects in remote storage are kept for %s: %w", holder, err)
	}
	return err
}

// pinAllLifetime is far above the time that finding a point may take.
const pinAllLifetime = 10 * time.Minute

var errPinLapsed = errors.New("the run made no progress for so long that the brokers have dropped its pin on their objects; run it again")

// awaitPinnedPoint is awaitPoint, in the order that package pin asks for. The point has only manifests that are pinned.
func (r *run) awaitPinnedPoint(ctx context.Context) (at point, err error) {
	refs := r.references
	if refs == nil {
		at, err = r.awaitPoint(ctx)
		at.keepManifests(false)
		return at, err
	}
	holder, store := refs.bucket.Path(""), refs.bucket.Beside(refs.prefix)
	var all string
	err = pinFailure(holder, repository.Retry(ctx, func() (err error) {
		all, _, err = pin.Add(ctx, store, pin.Pin{Holder: holder, All: refs.root + "/", LifetimeMillis: pinAllLifetime.Milliseconds()})
		return err
	}))
	if err == nil {
		err = r.checkPinIsSeen(all)
	}
	if err == nil {
		at, err = r.awaitPoint(ctx)
	}
	if err == nil {
		at.keepManifests(true)
		for _, leader := range at.leaders {
			refs.ranges.Add(leader.Remote)
		}
	}
	// The pin is narrowed after a failure too, or the cluster would delete nothing for its lifetime.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), retryTimeout)
	defer cancel()
	checked := err != nil
	pinErr := setPin(ctx, refs.bucket, refs.prefix, pin.Pin{Holder: holder, Ranges: refs.ranges}, func() error {
		if !checked { // only once, since a try that then fails may have deleted it
			_, getErr := objstore.GetBytes(ctx, store, all, 0, objstore.Whole)
			if errors.Is(getErr, objstore.ErrNotFound) {
				err = errPinLapsed
			} else if getErr != nil {
				return getErr
			}
			checked = true
		}
		return refs.bucket.Confirm()
	})
	return at, errors.Join(err, pinErr)
}

// checkPinIsSeen tells the cluster's bucket from a copy of it, in which a pin would keep nothing.
func (r *run) checkPinIsSeen(name string) error {
	reply, err := r.cluster.Ask(admin.Request{RemoteStorage: &name})
	if err == nil && (reply.RemoteStorage == nil || !reply.RemoteStorage.HasPin) {
		err = fmt.Errorf("the brokers do not see what is written to the bucket of %s, though it has their objects; "+
			"use their endpoint, or another bucket", r.repo.Path(""))
	}
	return err
}

// keepManifests leaves a point with the manifests that a generation may refer to, or with none.
func (at point) keepManifests(refer bool) {
	if at.state == nil {
		return
	}
	// A schedule knows by its target's batches which rounds it has delivered, so a restore must read all of those.
	targets := map[string]bool{}
	for _, t := range at.state.Topics {
		targets[config.TargetOf(t.Settings)] = true
	}
	for _, t := range at.state.Topics {
		if refer && t.WantsTiering() && !targets[t.Name] && !t.Restoring() {
			continue
		}
		for i := range int32(len(t.Partitions)) {
			if leader := at.leaders[t.Group(i)]; leader.Remote != nil {
				leader.Remote = nil
				at.leaders[t.Group(i)] = leader
			}
		}
	}
}

// releasePins leaves pinned only what the generations after a prune refer to.
func releasePins(ctx context.Context, before, after *catalog) error {
	bucket, isBucket := after.repo.(*repository.Bucket)
	if !isBucket || after.generations.Damage() != nil {
		return nil //nolint:nilerr // the commands report the damage
	}
	for prefix := range before.pinned {
		if err := setPin(ctx, bucket, prefix, pin.Pin{Holder: bucket.Path(""), Ranges: after.pinned[prefix]}, bucket.Confirm); err != nil {
			return err
		}
	}
	return nil
}

// tieredObjects reads the objects that a generation refers to.
type tieredObjects struct {
	*remote.Reader
	ctx    context.Context
	bucket *repository.Bucket
	prefix string
}

// openTiered returns nil if the generation refers to no object.
func openTiered(ctx context.Context, repo repository.Repository, m *Manifest) (*tieredObjects, error) {
	if !m.refers() {
		return nil, nil
	}
	bucket, isBucket := repo.(*repository.Bucket)
	if !isBucket || m.RemotePrefix == nil {
		return nil, fmt.Errorf("%s has only the newer records of its tiered topics, and refers to the others in the bucket where it was "+
			"taken; give its s3:// URL there, or in a copy of the whole bucket", repo.Path(""))
	}
	reader, err := remote.NewReader(ctx, remote.Options{
		Store: bucket.Beside(*m.RemotePrefix), BytesPerSec: math.MaxInt64, Report: func(error) {}, // each read returns its own
	})
	return &tieredObjects{reader, ctx, bucket, *m.RemotePrefix}, err
}

func (o *tieredObjects) check(m *manifest.Manifest, depth Depth, progress *Progress) error {
	if depth == Indexes {
		return o.CheckIndexes(o.ctx, m)
	}
	for _, err := range o.batches(m, m.Start, progress) {
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *tieredObjects) batches(m *manifest.Manifest, from batch.Offset, progress *Progress) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for b, err := range o.Batches(o.ctx, m, from) {
			progress.Bytes.Add(int64(len(b)))
			if !yield(b, err) {
				return
			}
		}
	}
}

// adopt gives a restored cluster a directory beside the old one's, and pins the objects that it inherits. A node with
// another remote.storage.url then finds no marker, and says so.
func (o *tieredObjects) adopt(state, old *metadata.State, partitions map[string]partition) error {
	state.RemoteInherited = append(slices.Clone(old.RemoteInherited), old.RemoteRoot)
	state.RemoteRoot = metadata.RemoteRootOf(state.ClusterID, rand.Text())
	ranges := pin.Ranges{}
	for _, p := range partitions {
		ranges.Add(p.Remote)
	}
	err := repository.Retry(o.ctx, func() error {
		return objstore.PutBytes(o.ctx, o.bucket.Beside(o.prefix), metadata.RemoteMarker(state.RemoteRoot), []byte(state.ClusterID+"\n"))
	})
	if err == nil {
		err = setPin(o.ctx, o.bucket, o.prefix, pin.Pin{Holder: state.ClusterID, Ranges: ranges}, o.bucket.Confirm)
	}
	return err
}

// Inherited describes the objects that a cluster needs once Restore has made it from a state, or is nil if there are none.
func (b *Backup) Inherited(old *metadata.State, cluster string) *advice.Inherited {
	if b.tiered == nil {
		return nil
	}
	url := objstore.Location{Bucket: b.tiered.bucket.Location().Bucket, Path: b.tiered.prefix}.URL()
	return &advice.Inherited{URL: url, Pin: url + "/" + pin.Dir(cluster), Marker: url + "/" + metadata.RemoteMarker(old.RemoteRoot)}
}

func concat(parts ...iter.Seq2[batch.Batch, error]) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for _, part := range parts {
			for b, err := range part {
				if !yield(b, err) || err != nil {
					return
				}
			}
		}
	}
}

// since leaves out the batches that end at or below an offset.
func since(from batch.Offset, all iter.Seq2[batch.Batch, error]) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for b, err := range all {
			var h batch.Header
			if err == nil {
				h, err = batch.ParseHeader(b)
			}
			if (err != nil || h.NextOffset() > from) && !yield(b, err) {
				return
			}
		}
	}
}
