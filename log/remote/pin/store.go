package pin

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"millrace/internal/objstore"
	"millrace/internal/sealed"
)

const (
	// pinsDir is shared by all the clusters that use a store, since one pin may cover objects of several.
	pinsDir     = "pins/"
	clusterDirs = pinsDir + "cluster-"
	suffix      = ".pin"
	// readTries is how often a pin may be replaced between its listing and its reading.
	readTries = 5
)

// Dir has a holder's pins. Those of backups are listed before those of clusters, so a listing that misses a backup's
// pin, because it has been pruned, shows that of a cluster which was restored from it.
func Dir(holder string) string {
	if strings.Contains(holder, "://") {
		return fmt.Sprintf("%sbackup-%.10x/", pinsDir, sha256.Sum256([]byte(holder)))
	}
	return clusterDirs + holder + "/"
}

func list(ctx context.Context, store objstore.Store, dir string) (names []string, _ error) {
	for name, err := range store.List(ctx, dir) {
		if err != nil {
			return nil, err
		}
		if strings.HasSuffix(name, suffix) {
			names = append(names, name)
		}
	}
	return names, nil
}

// Add stores a pin beside its holder's others. The new name sorts after theirs, so a listing that misses them shows it.
func Add(ctx context.Context, store objstore.Store, p Pin) (name string, earlier []string, err error) {
	dir, last := Dir(p.Holder), uint64(0)
	if earlier, err = list(ctx, store, dir); err != nil || p.All == "" && len(p.Ranges) == 0 {
		return "", earlier, err
	}
	for _, name := range earlier {
		var number uint64
		if _, err := fmt.Sscanf(strings.TrimPrefix(name, dir), "%d-", &number); err == nil {
			last = max(last, number)
		}
	}
	name = fmt.Sprintf("%s%012d-%.10s%s", dir, last+1, rand.Text(), suffix)
	return name, earlier, objstore.PutBytes(ctx, store, name, sealed.Encode(p))
}

// Replace is Add, and then deletes the holder's earlier pins if confirm says that no other process acts for the holder.
func Replace(ctx context.Context, store objstore.Store, p Pin, confirm func() error) error {
	_, earlier, err := Add(ctx, store, p)
	if err == nil {
		err = confirm()
	}
	if err != nil || len(earlier) == 0 {
		return err
	}
	return store.Delete(ctx, earlier)
}

// Of returns the ranges that a holder has pinned.
func Of(ctx context.Context, store objstore.Store, holder string) (Ranges, error) {
	set, err := read(ctx, store, Dir(holder), nil)
	return set.Of(holder), err
}

// Reader remembers the pins that it has read, since they never change. It is safe for concurrent use.
type Reader struct{ last atomic.Pointer[Set] }

// Current lists the pins. A pin that cannot be read is an error, since it might cover any object.
func (r *Reader) Current(ctx context.Context, store objstore.Store) (set Set, err error) {
	var known Set
	if last := r.last.Load(); last != nil {
		known = *last
	}
	for range readTries {
		set, err = read(ctx, store, pinsDir, known)
		if err == nil && !sameClusters(set, known) {
			known, err = set, errChanging
		} else if !errors.Is(err, objstore.ErrNotFound) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell which objects backups need: %w", err)
	}
	r.last.Store(&set)
	return set, nil
}

var errChanging = errors.New("the pins of restored clusters keep changing")

// sameClusters reports whether two listings have the same pins of clusters. If not, a cluster may have narrowed its pin
// because a backup has taken the objects over, after the listing had passed that backup's directory.
func sameClusters(a, b Set) bool {
	covers := func(a, b Set) bool {
		for name := range b {
			if a[name] == nil && strings.HasPrefix(name, clusterDirs) {
				return false
			}
		}
		return true
	}
	return covers(a, b) && covers(b, a)
}

func read(ctx context.Context, store objstore.Store, dir string, known Set) (Set, error) {
	names, err := list(ctx, store, dir)
	if err != nil {
		return nil, err
	}
	set := Set{}
	for _, name := range names {
		if set[name] = known[name]; set[name] != nil {
			continue
		}
		data, err := objstore.GetBytes(ctx, store, name, 0, objstore.Whole)
		if err != nil {
			return nil, err
		}
		p, err := sealed.Decode[Pin](data)
		if err == nil && p.Holder == "" {
			err = errors.New("it has no holder")
		}
		if err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", name, err)
		}
		set[name] = &p
	}
	return set, nil
}
