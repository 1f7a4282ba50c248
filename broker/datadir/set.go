package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Set is a node's data directories. The embedded Dir is its home.
type Set struct {
	*Dir
	More    []*Dir
	Offline []error // one for each other directory that an I/O error kept from opening
}

// OpenSet locks a node's directories, which may be given in any order. For a new node the first becomes its home.
func OpenSet(paths []string, node int32) (*Set, error) {
	home, err := findHome(paths)
	if err != nil {
		return nil, err
	}
	others := slices.Delete(slices.Clone(paths), home, home+1)
	if err := finishSetAside(paths[home], others, node); err != nil {
		return nil, err
	}
	s := new(Set)
	if s.Dir, err = Open(paths[home], node); err != nil {
		return nil, err
	}
	for _, path := range others {
		d, err := openDir(path, node, s.Directory)
		switch _, faulty := errors.AsType[*fs.PathError](err); {
		case err == nil:
			s.More = append(s.More, d)
		case faulty:
			s.Offline = append(s.Offline, err)
		default:
			for _, d := range s.All() {
				_ = d.Close(d.LastStop == Clean) // the refusal is the error to act on
			}
			return nil, err
		}
	}
	return s, nil
}

// All returns the open directories, the home first.
func (s *Set) All() []*Dir { return slices.Concat([]*Dir{s.Dir}, s.More) }

func readIdentity(dir string) (id Identity, err error) {
	data, err := os.ReadFile(filepath.Join(dir, identityFile))
	if err == nil {
		err = json.Unmarshal(data, &id)
	}
	return id, err
}

// findHome returns the index of the home directory, or 0 for a new node.
func findHome(paths []string) (int, error) {
	home, other := -1, -1
	for i, path := range paths {
		switch id, err := readIdentity(path); {
		case err != nil: // opening it says what is wrong
		case id.Home != "":
			other = i
		case home >= 0:
			return 0, fmt.Errorf("%s and %s each hold a node's metadata, or are one directory; correct log.dirs", paths[home], path)
		default:
			home = i
		}
	}
	if home < 0 && other >= 0 {
		return 0, fmt.Errorf("data directory %s belongs with another that holds the node's metadata, and that one is not there; "+
			"bring it back, or empty them all to start as a new node", paths[other])
	}
	return max(home, 0), nil
}

// Probe says whether the directory can still be read.
func (d *Dir) Probe() error {
	_, err := os.ReadFile(filepath.Join(d.Path, identityFile))
	return err
}

// Exists reports whether path is a data directory, whether or not a broker is running in it.
func Exists(path string) bool {
	_, err := os.Stat(filepath.Join(path, identityFile))
	return err == nil
}
