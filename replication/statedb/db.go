// Package statedb is a node's file of small records that are synced on every write: each replica's term, vote, meta
// entries and checkpoint, and the history of the node's runs. All methods may run concurrently.
package statedb

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"go.etcd.io/bbolt"

	"millrace/internal/vfs"
)

var replicasBucket = []byte("replicas")

// DB is the node's file of small durable records. Writes that arrive while one transaction is
// being synced share the next, so ten thousand elections cost a handful of syncs.
type DB struct {
	db      *bbolt.DB
	reserve *Reserve
	wake    chan struct{}
	done    chan struct{}
	reached atomic.Uint64 // the id of the last transaction with a Put, since the file was opened
	mu      struct {
		sync.Mutex
		next *Commit
	}
}

// Commit is one transaction. A nil value deletes its key.
type Commit struct {
	values map[string][]byte
	counts bool // it has a Put, and so moves the node's position in its RunHistory
	id     uint64
	done   chan struct{}
	err    error
}

// Wait returns once the transaction is durable, or has failed.
func (c *Commit) Wait() error {
	<-c.done
	return c.err
}

// Open creates the file if need be. When the disk is full, the DB gives up the reserve.
func Open(path string, reserve *Reserve) (*DB, error) {
	s := &DB{reserve: reserve, wake: make(chan struct{}, 1), done: make(chan struct{})}
	err := transact(path, func() (err error) {
		s.db, err = bbolt.Open(path, vfs.FileMode, &bbolt.Options{FreelistType: bbolt.FreelistMapType})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", path, WithHint(err))
	}
	go s.run()
	return s, nil
}

// ReadAll reads the file of a node that does not run, and changes nothing.
func ReadAll(path string) (map[string][]byte, error) {
	values := map[string][]byte{}
	err := guardBolt(func() error {
		db, err := bbolt.Open(path, vfs.FileMode, &bbolt.Options{ReadOnly: true})
		if err != nil {
			return err
		}
		defer func() { _ = db.Close() }() // nothing was written
		return db.View(func(tx *bbolt.Tx) error {
			bucket := tx.Bucket(replicasBucket)
			if bucket == nil {
				return nil
			}
			return bucket.ForEach(func(key, value []byte) error {
				values[string(key)] = slices.Clone(value)
				return nil
			})
		})
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, WithHint(err))
	}
	return values, nil
}

// Path is where the file lies.
func (s *DB) Path() string { return s.db.Path() }

// hintedError is an error together with what the operator should do about it.
type hintedError struct {
	error
	hint string
}

func (e hintedError) Error() string { return e.error.Error() + "; " + e.hint }
func (e hintedError) Unwrap() error { return e.error }

// WithHint adds what to do about state that cannot be read or written, unless the error says so already.
func WithHint(err error) error {
	_, hinted := errors.AsType[hintedError](err)
	switch {
	case hinted:
		return err
	case vfs.IsFull(err):
		return hintedError{err, "free some disk space"}
	case errors.Is(err, fs.ErrPermission):
		return hintedError{err, "give this user access to the data directory"}
	}
	return hintedError{err, DamageHint}
}

// DamageHint says what to do about damaged state. A node of a cluster must not be restored from an old copy of its
// disk, which has forgotten votes.
const DamageHint = "restore the whole data directory from a backup if the broker is alone; " +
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

// transact makes a change to the file. When bbolt fails to grow the file, it keeps only the text of the error number,
// so that is turned back into one here.
func transact(path string, change func() error) error {
	err := vfs.Transact(path, func() error { return guardBolt(change) })
	if err == nil || vfs.IsFull(err) {
		return err
	}
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT} {
		if message, found := strings.CutSuffix(err.Error(), errno.Error()); found {
			return fmt.Errorf("%s%w", message, errno)
		}
	}
	return err
}

// Get returns nil for a key that is not there.
func (s *DB) Get(key string) (value []byte, err error) {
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

// Put queues values to be written together. Of two puts to one key, the later wins.
func (s *DB) Put(values map[string][]byte) *Commit { return s.queue(values, true) }

// putUncounted is Put for a value that the node could forget without harm to its groups. It does not move the node's position.
func (s *DB) putUncounted(key string, value []byte) { s.queue(map[string][]byte{key: value}, false) }

// count is the id of the last transaction. It is durable, and only rises.
func (s *DB) count() (id uint64, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		id = uint64(tx.ID())
		return nil
	})
	return id, err
}

func (s *DB) queue(values map[string][]byte, counts bool) *Commit {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mu.next == nil {
		s.mu.next = &Commit{values: map[string][]byte{}, done: make(chan struct{})}
		s.wake <- struct{}{}
	}
	maps.Copy(s.mu.next.values, values)
	s.mu.next.counts = s.mu.next.counts || counts
	return s.mu.next
}

func (s *DB) run() {
	defer close(s.done)
	var unwritten map[string][]byte // the values of a failed write go with the next, since a later record may depend on them
	for range s.wake {
		s.mu.Lock()
		c := s.mu.next
		s.mu.next = nil
		s.mu.Unlock()
		if unwritten != nil {
			maps.Copy(unwritten, c.values)
			c.values, unwritten = unwritten, nil
		}
		c.err = s.reserve.Retry(func() error { return transact(s.db.Path(), func() error { return s.db.Update(c.write) }) })
		if c.err != nil {
			unwritten, c.err = c.values, fmt.Errorf("write %s: %w", s.db.Path(), c.err)
		} else if c.counts {
			s.reached.Store(c.id)
		}
		close(c.done)
	}
}

func (c *Commit) write(tx *bbolt.Tx) error {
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

// Close finishes the queued writes. Nothing may be put after it.
func (s *DB) Close() error {
	close(s.wake)
	<-s.done
	return s.db.Close()
}
