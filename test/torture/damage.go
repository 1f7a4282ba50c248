//go:build linux

package main

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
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

// damage stops a node, and harms two segments, an index and an anchor.
func (r *round) damage(s step, harm func(path string, data []byte, dice *rand.Rand) error) (func() error, error) {
	b, dice := r.victim(s), s.rand()
	err := r.stop(s)
	for _, pattern := range []string{"*.log", "*.log", "*index", "*.anchor"} {
		paths, _ := filepath.Glob(filepath.Join(b.DataDir, "partitions", "*", pattern)) // the pattern is sound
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
