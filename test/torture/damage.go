//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// corruption is a damaged place in a segment. Until it is repaired, no other copy may be damaged.
type corruption struct {
	path     string
	position int
	content  []byte // from there on, as damaged
}

func (w corruption) repaired() bool {
	data, err := os.ReadFile(w.path)
	return err != nil || !bytes.HasPrefix(data[min(w.position, len(data)):], w.content)
}

func (f *fault) flip() (func() error, error) {
	return f.damage(func(path string, data []byte, random *rand.Rand) error {
		position := random.IntN(len(data))
		data[position] ^= 1 << random.IntN(8)
		if filepath.Ext(path) == ".log" {
			from := max(0, position-32)
			f.cluster.corruptions = append(f.cluster.corruptions, corruption{path, from, data[from:min(position+32, len(data))]})
		}
		say("  byte %d of %d in %s", position, len(data), path)
		return os.WriteFile(path, data, 0o600)
	})
}

func (f *fault) truncate() (func() error, error) {
	return f.damage(func(path string, data []byte, random *rand.Rand) error {
		size := random.IntN(len(data))
		say("  to %d bytes of %d in %s", size, len(data), path)
		return os.Truncate(path, int64(size))
	})
}

// flipState damages the file of votes and checkpoints. If the node then names the file, as it exits or in
// its status, it is wiped, as the manual advises.
func (f *fault) flipState() (func() error, error) {
	b, random := f.victim, f.rand()
	if err := f.stop(); err != nil {
		return nil, err
	}
	path := filepath.Join(b.DataDir, "state.db")
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for range 3 { // much of the file is unused
		data[random.IntN(len(data))] ^= 1 << random.IntN(8)
	}
	return func() error {
		if err := b.Launch(); err != nil {
			return err
		}
		return retry("the node is ready", func(ctx context.Context) error {
			err := errors.Join(f.cluster.checkAlive(), checkStatus(ctx, b.Addr))
			if err == nil || !strings.Contains(err.Error(), "state.db") || strings.Contains(err.Error(), "goroutine ") {
				return err
			}
			say("  the node reports its state.db, and is wiped")
			return errors.Join(b.Wipe(), b.Launch(), errors.New("it is starting again"))
		})
	}, os.WriteFile(path, data, 0o600)
}

// damage stops a node, and corrupts two segments, an index, an anchor and the controller's log.
func (f *fault) damage(corrupt func(path string, data []byte, random *rand.Rand) error) (func() error, error) {
	b, random := f.victim, f.rand()
	err := f.stop()
	for _, pattern := range []string{
		"partitions/*/*.log", "partitions/*/*.log", "partitions/*/*index", "partitions/*/*.anchor", "controller/*.log",
	} {
		paths, _ := filepath.Glob(filepath.Join(b.DataDir, pattern)) // a valid pattern
		paths = slices.DeleteFunc(paths, func(path string) bool {
			info, err := os.Stat(path)
			return err != nil || info.Size() == 0
		})
		if len(paths) == 0 {
			continue
		}
		path := paths[random.IntN(len(paths))]
		data, readErr := os.ReadFile(path)
		if readErr != nil {
			return nil, readErr
		}
		err = errors.Join(err, corrupt(path, data, random))
	}
	return b.Launch, err
}
