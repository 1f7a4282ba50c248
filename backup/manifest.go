package backup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"millrace/broker/metadata"
	"millrace/internal/sealed"
	"millrace/internal/vfs"
	"millrace/protocol/batch"
	"millrace/replication"
)

const (
	format       = 1
	manifestFile = "manifest"
	piecesDir    = "records"
	pieceSuffix  = ".batches"
	// parallelPartitions overlaps their syncs and round trips.
	parallelPartitions = 8
)

// Manifest describes a complete backup.
type Manifest struct {
	Format     int                  `json:"format"`
	Cluster    string               `json:"cluster"`
	Began      time.Time            `json:"began"`
	Metadata   json.RawMessage      `json:"metadata"`          // as the controller holds it
	Omitted    []string             `json:"omitted,omitempty"` // topics in it that are not in the backup
	Partitions map[string]partition `json:"partitions"`        // by group

	Caveat string `json:"-"` // why Take could not end every partition at one cut
}

type partition struct {
	Start  batch.Offset        `json:"start"`
	End    batch.Offset        `json:"end"`
	Epochs []replication.Epoch `json:"epochs"`
	// Compacted is from before the copy, so that a pass during it shows at the next run.
	Compacted replication.Compacted `json:"compacted,omitzero"`
	Sparse    batch.Offset          `json:"sparse,omitempty"` // the pieces lack nothing from here on
	Pieces    []piece               `json:"pieces"`
}

// Bytes is the size of the backup's records.
func (m *Manifest) Bytes() (size int64) {
	for _, p := range m.Partitions {
		for _, piece := range p.Pieces {
			size += piece.Size
		}
	}
	return size
}

// State is the cluster's metadata, with the topics that the backup has. A field that this release does
// not know is an error, since it would be dropped.
func (m *Manifest) State() (*metadata.State, error) {
	state, decoder := new(metadata.State), json.NewDecoder(bytes.NewReader(m.Metadata))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(state); err != nil {
		return nil, fmt.Errorf("cannot read the cluster's metadata (%w); use the millrace of the cluster's own release", err)
	}
	for _, name := range m.Omitted {
		delete(state.Topics, name)
	}
	return state, nil
}

// Progress may be read while work goes on.
type Progress struct {
	Partitions, Done atomic.Int64
	Bytes            atomic.Int64
}

func lock(dir string) (*os.File, error) {
	f, err := vfs.LockDir(dir)
	if errors.Is(err, vfs.ErrLocked) {
		err = fmt.Errorf("%s is in use by a broker, or by another backup or restore", dir)
	}
	return f, err
}

var errNoManifest = errors.New("holds no complete backup")

func readManifest(dir string) (*Manifest, error) {
	path := filepath.Join(dir, manifestFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s %w: it has no file named %s, which a run writes last", dir, errNoManifest, manifestFile)
	}
	if err != nil {
		return nil, err
	}
	m, err := sealed.Decode[Manifest](data)
	switch {
	case m.Format > format:
		return nil, fmt.Errorf("the backup in %s has format %d, and this release reads only up to %d; use a newer Millrace", dir, m.Format, format)
	case err != nil:
		return nil, fmt.Errorf("%s is damaged (%w); the backup cannot be used or added to", path, err)
	}
	return &m, nil
}

// previous returns the backup to add to, which may be empty.
func previous(dir, cluster string) (*Manifest, error) {
	m, err := readManifest(dir)
	if err == nil && m.Cluster != cluster {
		return nil, fmt.Errorf("%s holds a backup of cluster %s, and this is cluster %s; choose another directory", dir, m.Cluster, cluster)
	}
	if !errors.Is(err, errNoManifest) {
		return m, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); name != piecesDir && name != manifestFile+vfs.TempSuffix && name != "lost+found" && !strings.HasPrefix(name, ".") {
			return nil, fmt.Errorf("%s is neither empty nor a backup: it holds %q; choose another directory", dir, name)
		}
	}
	return new(Manifest), err
}

// commit follows the sync of every piece.
func (m *Manifest) commit(dir string) error {
	if err := errors.Join(vfs.SyncDir(filepath.Join(dir, piecesDir)), vfs.SyncDir(dir), vfs.SyncDir(filepath.Dir(dir))); err != nil {
		return err
	}
	if err := vfs.Replace(filepath.Join(dir, manifestFile), sealed.Encode(m)); err != nil {
		return err
	}
	return m.sweep(dir)
}

// sweep removes the pieces that the manifest does not name.
func (m *Manifest) sweep(dir string) error {
	named := map[string]bool{}
	for _, p := range m.Partitions {
		for _, piece := range p.Pieces {
			named[piece.Name] = true
		}
	}
	entries, err := os.ReadDir(filepath.Join(dir, piecesDir))
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, pieceSuffix) && !named[name] {
			err = errors.Join(err, os.Remove(filepath.Join(dir, piecesDir, name)))
		}
	}
	return err
}
