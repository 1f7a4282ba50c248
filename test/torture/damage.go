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

// wound is a damaged place in a segment. Until it has healed, no other copy may be harmed.
type wound struct {
	path     string
	position int
	content  []byte // from there on, as damaged
}

func (w wound) healed() bool {
	data, err := os.ReadFile(w.path)
	return err != nil || !bytes.HasPrefix(data[min(w.position, len(data)):], w.content)
}

func (r *round) flip(s step) (func() error, error) {
	return r.damage(s, func(path string, data []byte, dice *rand.Rand) error {
		position := dice.IntN(len(data))
		data[position] ^= 1 << dice.IntN(8)
		if filepath.Ext(path) == ".log" {
			from := max(0, position-32)
			r.wounds = append(r.wounds, wound{path, from, data[from:min(position+32, len(data))]})
		}
		say("  byte %d of %d in %s", position, len(data), path)
		return os.WriteFile(path, data, 0o600)
	})
}

func (r *round) truncate(s step) (func() error, error) {
	return r.damage(s, func(path string, data []byte, dice *rand.Rand) error {
		size := dice.IntN(len(data))
		say("  to %d bytes of %d in %s", size, len(data), path)
		return os.Truncate(path, int64(size))
	})
}

// flipState damages the file of votes and checkpoints. If the node then names the file, as it exits or in
// its status, it gets the documented cure.
func (r *round) flipState(s step) (func() error, error) {
	b, dice := r.victim(s), s.rand()
	if err := r.stop(s); err != nil {
		return nil, err
	}
	path := filepath.Join(b.DataDir, "state.db")
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for range 3 { // much of the file is unused
		data[dice.IntN(len(data))] ^= 1 << dice.IntN(8)
	}
	return func() error {
		if err := b.Launch(); err != nil {
			return err
		}
		return insist("the node is ready", func(ctx context.Context) error {
			err := errors.Join(r.checkAlive(), checkStatus(ctx, b.Addr))
			if err == nil || !strings.Contains(err.Error(), "state.db") || strings.Contains(err.Error(), "goroutine ") {
				return err
			}
			say("  the node reports its state.db, and is wiped")
			return errors.Join(b.Wipe(), b.Launch(), errors.New("it is starting again"))
		})
	}, os.WriteFile(path, data, 0o600)
}

// damage stops a node, and harms two segments, an index, an anchor and the controller's log.
func (r *round) damage(s step, harm func(path string, data []byte, dice *rand.Rand) error) (func() error, error) {
	b, dice := r.victim(s), s.rand()
	err := r.stop(s)
	for _, pattern := range []string{"partitions/*/*.log", "partitions/*/*.log", "partitions/*/*index", "partitions/*/*.anchor", "controller/*.log"} {
		paths, _ := filepath.Glob(filepath.Join(b.DataDir, pattern)) // the pattern is sound
		paths = slices.DeleteFunc(paths, func(path string) bool {
			info, err := os.Stat(path)
			return err != nil || info.Size() == 0
		})
		if len(paths) == 0 {
			continue
		}
		path := paths[dice.IntN(len(paths))]
		data, readErr := os.ReadFile(path)
		if readErr != nil {
			return nil, readErr
		}
		err = errors.Join(err, harm(path, data, dice))
	}
	return b.Launch, err
}
