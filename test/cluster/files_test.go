//go:build linux

package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"millrace/protocol/batch"
)

// glob finds paths in a node's directory for a partition.
func (tp *topic) glob(node, partition int, pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(tp.Node(node).DataDir, "partitions", fmt.Sprintf("%s-%d.%x", tp.name, partition, tp.id), pattern))
	must(tp.t, err)
	return paths
}

// stored is the content of a replica's segments, which holds the offsets from first up to end.
type stored struct {
	first, end int64
	data       []byte
	positions  map[int64]int // by base offset
}

func (tp *topic) stored(node, partition int) (s stored, err error) {
	for _, path := range tp.glob(node, partition, "*.log") {
		data, err := os.ReadFile(path)
		if err != nil {
			return s, err
		}
		s.data = append(s.data, data...)
	}
	s.positions = map[int64]int{}
	for position := 0; position < len(s.data); {
		h, err := batch.ParseHeader(s.data[position:])
		if err != nil {
			return s, err
		}
		if position == 0 {
			s.first = int64(h.BaseOffset)
		} else if int64(h.BaseOffset) != s.end {
			return s, fmt.Errorf("node %d has offset %d where %d is due", node, h.BaseOffset, s.end)
		}
		s.positions[int64(h.BaseOffset)], s.end = position, int64(h.NextOffset())
		position += int(h.Size)
	}
	return s, nil
}

// compareReplicas wants the same bytes on the given nodes, from the latest first offset among them
// up to end, and no files on any other that runs.
func (tp *topic) compareReplicas(partition int, nodes []int32, end int64) error {
	var copies []stored
	var first int64
	for _, node := range tp.running() {
		if !slices.Contains(nodes, int32(node)) {
			if left := tp.glob(node, partition, ""); len(left) > 0 {
				return fmt.Errorf("node %d still has %s", node, left[0])
			}
			continue
		}
		s, err := tp.stored(node, partition)
		if err != nil || s.end != end {
			return errors.Join(err, fmt.Errorf("node %d ends at offset %d, not %d", node, s.end, end))
		}
		copies, first = append(copies, s), max(first, s.first)
	}
	for _, s := range copies {
		if !bytes.Equal(s.data[s.positions[first]:], copies[0].data[copies[0].positions[first]:]) {
			return fmt.Errorf("nodes %v differ between offsets %d and %d", nodes, first, end)
		}
	}
	return nil
}

func (tp *topic) awaitSameReplicas(partition int, end int64) {
	tp.t.Helper()
	eventually(tp.t, fmt.Sprintf("the replicas of partition %d hold the same batches", partition), func() error {
		seen, err := tp.describe(tp.running()[0])
		if err != nil {
			return err
		}
		return tp.compareReplicas(partition, seen.Partitions[partition].Replicas, end)
	})
}

func (tp *topic) awaitNoFiles() {
	tp.t.Helper()
	for partition := range tp.partitions {
		eventually(tp.t, "the files are gone", func() error { return tp.compareReplicas(partition, nil, 0) })
	}
}
