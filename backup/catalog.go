package backup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"millrace/backup/prune"
	"millrace/internal/sealed"
	"millrace/internal/vfs"
)

const (
	// formatFile is the one generation of a backup in format 1. Since format 2 it holds only the format,
	// which keeps older releases from deleting the chunks of generations that they cannot see.
	formatFile     = "manifest"
	generationsDir = "generations"
	nameTimeLayout = "20060102T150405Z"
)

func lock(dir string) (*os.File, error) {
	f, err := vfs.LockDir(dir)
	switch {
	case errors.Is(err, vfs.ErrLocked):
		err = fmt.Errorf("%s is in use by a broker, or by another backup, prune or restore", dir)
	case errors.Is(err, fs.ErrNotExist):
		err = noDirectory(dir)
	}
	return f, err
}

func noDirectory(dir string) error { return fmt.Errorf("there is no directory %s", dir) }

func generationName(number int64, began time.Time) string {
	return fmt.Sprintf("%06d.%s", number, began.UTC().Format(nameTimeLayout))
}

// parseGenerationName accepts only what generationName returns, so a temporary file is no generation.
func parseGenerationName(name string) (number int64, began time.Time, ok bool) {
	digits, date, _ := strings.Cut(name, ".")
	number, numberErr := strconv.ParseInt(digits, 10, 64)
	began, dateErr := time.Parse(nameTimeLayout, date)
	return number, began, numberErr == nil && dateErr == nil && number > 0 && name == generationName(number, began)
}

// catalog is the generations in a directory. It keeps only one whole manifest, since there may be thousands.
type catalog struct {
	dir         string
	generations Generations
	latest      *Manifest       // of the newest generation that can be read
	chunks      map[string]bool // those that the readable generations name
	formatOne   *Manifest       // what formatFile holds, if it is a generation that generationsDir lacks
}

// List describes the generations of a backup, of which there is at least one.
func List(dir string) (Generations, error) {
	c, err := readBackup(dir)
	if err != nil {
		return nil, err
	}
	return c.generations, nil
}

func readBackup(dir string) (*catalog, error) {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, noDirectory(dir)
	}
	c, err := readCatalog(dir)
	if err == nil && len(c.generations) == 0 {
		err = fmt.Errorf("%s holds no complete backup: no run has come to its end there", dir)
	}
	return c, err
}

func readCatalog(dir string) (*catalog, error) {
	c, rootPath := &catalog{dir: dir, chunks: map[string]bool{}}, filepath.Join(dir, formatFile)
	root, rootErr := readManifest(rootPath)
	if _, newer := errors.AsType[newerFormatError](rootErr); newer {
		return nil, rootErr
	}
	if rootErr == nil && root.Format == 1 {
		c.formatOne = root
	}
	found, err := findGenerations(dir)
	if err != nil {
		return nil, err
	}
	// Beside generations, a damaged formatFile has lost nothing, and the next run writes it again.
	if len(found) == 0 && rootErr != nil && !errors.Is(rootErr, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; the backup cannot be used or added to", rootErr)
	}
	for _, g := range found {
		m, err := readManifest(g.path)
		switch {
		case errors.Is(err, fs.ErrNotExist): // a prune has removed it since, which List does not wait for
		case err != nil:
			g.Damage = err
			c.generations = append(c.generations, g)
		default:
			c.include(g.Number, g.path, m)
			if reflect.DeepEqual(m, c.formatOne) { // a run copied it, and was interrupted
				c.formatOne = nil
			}
		}
	}
	if c.formatOne != nil {
		c.include(c.generations.nextNumber(), rootPath, c.formatOne)
	}
	return c, nil
}

func findGenerations(dir string) (found Generations, err error) {
	entries, err := os.ReadDir(filepath.Join(dir, generationsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if number, began, ok := parseGenerationName(entry.Name()); ok {
			path := filepath.Join(dir, generationsDir, entry.Name())
			found = append(found, Generation{Generation: prune.Generation{Number: number, Began: began}, path: path})
		}
	}
	slices.SortFunc(found, func(a, b Generation) int { return cmp.Compare(a.Number, b.Number) })
	return found, err
}

// include adds a manifest to the catalog as its newest generation.
func (c *catalog) include(number int64, path string, m *Manifest) {
	summary, err := m.summary(number)
	if err != nil {
		summary, err = prune.Generation{Number: number, Began: m.Began}, fmt.Errorf("%s is damaged (%w)", path, err)
		c.generations = append(c.generations, Generation{Generation: summary, Damage: err, path: path})
		return
	}
	c.latest, c.generations = m, append(c.generations, Generation{
		Generation: summary, Partitions: len(m.Partitions), Bytes: m.Bytes(), Caveat: m.Caveat, path: path,
	})
	for _, name := range m.chunkNames() {
		c.chunks[name] = true
	}
}

// prepare makes the directory ready for a run, or says why it is not that cluster's to use.
func (c *catalog) prepare(cluster string) error {
	if c.latest != nil && c.latest.Cluster != cluster {
		return fmt.Errorf("%s holds a backup of cluster %s, and this is cluster %s; choose another directory",
			c.dir, c.latest.Cluster, cluster)
	}
	entries, err := os.ReadDir(c.dir)
	if err != nil {
		return err
	}
	expected := []string{chunksDir, generationsDir, formatFile, formatFile + vfs.TempSuffix, "lost+found"}
	for _, entry := range entries {
		name := entry.Name()
		if len(c.generations) == 0 && !slices.Contains(expected, name) && !strings.HasPrefix(name, ".") {
			return fmt.Errorf("%s is neither empty nor a backup: it holds %q; choose another directory", c.dir, name)
		}
	}
	if err := os.MkdirAll(filepath.Join(c.dir, chunksDir), vfs.DirMode); err != nil {
		return err
	}
	_, err = c.removeUnusedChunks()
	return err
}

// add stores a generation whose chunks are all synced. A backup in format 1 changes its format only
// now, so that a run that fails leaves it to the release that wrote it.
func (c *catalog) add(m *Manifest) error {
	if err := os.MkdirAll(filepath.Join(c.dir, generationsDir), vfs.DirMode); err != nil {
		return err
	}
	for _, dir := range []string{filepath.Join(c.dir, chunksDir), c.dir, filepath.Dir(c.dir)} {
		if err := vfs.SyncDir(dir); err != nil {
			return err
		}
	}
	number := c.generations.nextNumber()
	if c.formatOne != nil {
		if err := vfs.Replace(c.pathOf(number-1, c.formatOne), sealed.Encode(c.formatOne)); err != nil {
			return err
		}
	}
	if err := vfs.Replace(filepath.Join(c.dir, formatFile), sealed.Encode(map[string]int{"format": format})); err != nil {
		return err
	}
	if err := vfs.Replace(c.pathOf(number, m), sealed.Encode(m)); err != nil {
		return err
	}
	c.include(number, c.pathOf(number, m), m)
	_, err := c.removeUnusedChunks()
	return err
}

func (c *catalog) pathOf(number int64, m *Manifest) string {
	return filepath.Join(c.dir, generationsDir, generationName(number, m.Began))
}

// removeUnusedChunks removes the chunks that no generation names. It removes none while a manifest cannot be read,
// since its chunks are unknown and it may yet be repaired.
func (c *catalog) removeUnusedChunks() (freedBytes int64, _ error) {
	if c.generations.Damage() != nil {
		return 0, nil //nolint:nilerr // the commands report the damage
	}
	entries, err := os.ReadDir(filepath.Join(c.dir, chunksDir))
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, chunkSuffix) && !c.chunks[name] {
			info, statErr := entry.Info()
			if statErr == nil {
				freedBytes += info.Size()
			}
			err = errors.Join(err, statErr, os.Remove(filepath.Join(c.dir, chunksDir, name)))
		}
	}
	return freedBytes, err
}
