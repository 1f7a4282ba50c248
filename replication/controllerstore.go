package replication

import (
	"fmt"
	"sync/atomic"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// controllerStore is the controller's log, term and vote. It falls back on the reserve when the
// disk is full.
type controllerStore struct {
	*raftboltdb.BoltStore
	reserve  *reserve
	fail     func(error)
	termLost atomic.Pointer[error]
}

func openControllerStore(path string, spare *reserve, fail func(error)) (*controllerStore, error) {
	s := &controllerStore{reserve: spare, fail: fail}
	err := spare.retry(func() (err error) {
		s.BoltStore, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: boltOptions()})
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *controllerStore) write(write func() error) error {
	if err := s.termLost.Load(); err != nil {
		return *err
	}
	return s.reserve.retry(write)
}

func (s *controllerStore) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *controllerStore) StoreLogs(entries []*raft.Log) error {
	return s.write(func() error { return s.BoltStore.StoreLogs(entries) })
}

func (s *controllerStore) Set(key, value []byte) error {
	return s.write(func() error { return s.BoltStore.Set(key, value) })
}

func (s *controllerStore) SetUint64(key []byte, value uint64) error {
	if current, _ := s.GetUint64(key); current == value {
		return nil
	}
	err := s.write(func() error { return s.BoltStore.SetUint64(key, value) })
	if err == nil || string(key) != keyTerm {
		return err
	}
	// The library panics if it is told. It can neither vote nor store from here on.
	err = fmt.Errorf("%w: cannot store the controller's term: %w", ErrStorage, err)
	s.termLost.Store(&err)
	s.fail(err)
	return nil
}
