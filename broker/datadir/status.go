package datadir

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"

	"millrace/internal/sealed"
	"millrace/internal/vfs"
)

// Stop is a way in which a broker ended.
type Stop int

// The ways, from best to worst.
const (
	Clean     Stop = iota // everything was synced, or the directory is new
	Crashed               // the process died, and the page cache kept what it wrote
	CacheLost             // the process died, and the page cache is not known to have survived
)

const (
	statusFile = "status"
	// statusSize is one sector. The file is overwritten in place, which works on a full disk.
	statusSize = 512
)

type status struct {
	CacheEpoch string `json:"era"`
	Stopped    bool   `json:"stopped"`
	Cache      string `json:"cache,omitempty"` // vfs.CacheID: equal at the next start only if the page cache survived
}

// markRunning reads how the last broker stopped, and clears the record of a clean stop before anything else is written.
func (d *Dir) markRunning() error {
	f, err := os.OpenFile(filepath.Join(d.Path, statusFile), os.O_RDONLY|os.O_CREATE, vfs.FileMode)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(f)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	last, err := sealed.Decode[status](bytes.TrimSpace(data))
	cache := vfs.CacheID(f.Name()) // of the file itself, which a copy of the directory does not share
	switch {
	case err == nil && last.Stopped:
		d.LastStop, d.CacheEpoch = Clean, last.CacheEpoch
	case err == nil && cache != "" && cache == last.Cache:
		d.LastStop, d.CacheEpoch = Crashed, last.CacheEpoch
	case d.fresh || d.Cluster == "" && d.Home == "":
		d.LastStop, d.CacheEpoch = Clean, randomID()
	default:
		d.LastStop, d.CacheEpoch = CacheLost, randomID()
	}
	return d.writeStatus(status{CacheEpoch: d.CacheEpoch, Cache: cache})
}

func (d *Dir) writeStatus(s status) error {
	f, err := os.OpenFile(filepath.Join(d.Path, statusFile), os.O_WRONLY|os.O_CREATE, vfs.FileMode)
	if err != nil {
		return err
	}
	sector := bytes.Repeat([]byte{' '}, statusSize)
	copy(sector, sealed.Encode(s))
	sector[statusSize-1] = '\n'
	_, err = f.Write(sector)
	return errors.Join(err, vfs.Datasync(f), f.Close())
}
