package replication

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"

	"millrace/internal/vfs"
)

var replicasBucket = []byte("replicas")

// store is the node's file of small durable records. Writes that arrive while one transaction is
// being synced share the next, so ten thousand elections cost a handful of syncs.
type store struct {
	db      *bbolt.DB
	reserve *reserve
	wake    chan struct{}
	done    chan struct{}
	crowded atomic.Bool   // replicas are being opened in bulk
	reached atomic.Uint64 // the id of the last transaction with a put, since the file was opened
	mu      struct {
		sync.Mutex
		next *commit
	}
}

// commit is one transaction. A nil value deletes its key.
type commit struct {
	values map[string][]byte
	counts bool // it has a put
	id     uint64
	done   chan struct{}
	err    error
}

func (c *commit) wait() error {
	<-c.done
	return c.err
}

func openStore(path string, spare *reserve) (*store, error) {
	s := &store{reserve: spare, wake: make(chan struct{}, 1), done: make(chan struct{})}
	err := transact(path, func() (err error) {
		s.db, err = bbolt.Open(path, vfs.FileMode, &bbolt.Options{FreelistType: bbolt.FreelistMapType})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w; %s", path, err, cure(err))
	}
	go s.run()
	return s, nil
}

// cure says what to do about a state file that cannot be opened.
func cure(err error) string {
	switch {
	case isFull(err):
		return "free some disk space"
	case errors.Is(err, fs.ErrPermission):
		return "give this user access to the data directory"
	}
	return stateCure
}

// stateCure keeps a node of a cluster from an old copy of its disk, which has forgotten votes.
const stateCure = "restore the whole data directory from a backup if the broker is alone; " +
	"in a cluster, move the directory aside and start with an empty one, which the other nodes fill"

// guardBolt turns the panics and faults with which bbolt meets a damaged page into errors.
func guardBolt(use func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the file is damaged: %v", cause)
		}
	}()
	return vfs.CatchFault(use)
}

func transact(path string, change func() error) error {
	return vfs.Transact(path, func() error { return guardBolt(change) })
}

// get returns nil for a key that is not there.
func (s *store) get(key string) (value []byte, err error) {
	err = guardBolt(func() error {
		return s.db.View(func(tx *bbolt.Tx) error {
			if bucket := tx.Bucket(replicasBucket); bucket != nil {
				value = append(value, bucket.Get([]byte(key))...)
			}
			return nil
		})
	})
	return value, err
}

// put queues values to be written together. Of two puts to one key, the later wins.
func (s *store) put(values map[string][]byte) *commit { return s.queue(values, true) }

// note queues a value that the node could forget without harm to its groups.
func (s *store) note(key string, value []byte) { s.queue(map[string][]byte{key: value}, false) }

// count is the id of the last transaction. It is durable, and only rises.
func (s *store) count() (id uint64, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		id = uint64(tx.ID())
		return nil
	})
	return id, err
}

func (s *store) queue(values map[string][]byte, counts bool) *commit {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mu.next == nil {
		s.mu.next = &commit{values: map[string][]byte{}, done: make(chan struct{})}
		s.wake <- struct{}{}
	}
	maps.Copy(s.mu.next.values, values)
	s.mu.next.counts = s.mu.next.counts || counts
	return s.mu.next
}

func (s *store) run() {
	defer close(s.done)
	var owed map[string][]byte // a later record may lean on a checkpoint whose write has failed
	for range s.wake {
		// A transaction has a large fixed cost, and each of those replicas is about to ask for one.
		for i := 0; i < 5 && s.crowded.Swap(false); i++ {
			time.Sleep(20 * time.Millisecond)
		}
		s.mu.Lock()
		c := s.mu.next
		s.mu.next = nil
		s.mu.Unlock()
		if owed != nil {
			maps.Copy(owed, c.values)
			c.values, owed = owed, nil
		}
		c.err = s.reserve.retry(func() error { return transact(s.db.Path(), func() error { return s.db.Update(c.write) }) })
		if c.err != nil {
			owed, c.err = c.values, fmt.Errorf("write %s: %w", s.db.Path(), c.err)
		} else if c.counts {
			s.reached.Store(c.id)
		}
		close(c.done)
	}
}

func (c *commit) write(tx *bbolt.Tx) error {
	c.id = uint64(tx.ID())
	bucket, err := tx.CreateBucketIfNotExists(replicasBucket)
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(c.values)) { // out of order, each new key would move the others
		if value := c.values[key]; value == nil {
			err = errors.Join(err, bucket.Delete([]byte(key)))
		} else {
			err = errors.Join(err, bucket.Put([]byte(key), value))
		}
	}
	return err
}

// close finishes the queued writes. Nothing may be put after it.
func (s *store) close() error {
	close(s.wake)
	<-s.done
	return s.db.Close()
}
