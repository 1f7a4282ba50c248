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

// Set is a node's data directories. Its own holds the metadata, and the rest only segments.
type Set struct {
	*Dir
	More    []*Dir
	Offline []error // for each of the rest that its disk would not let be opened
}

// OpenSet claims the directories, in any order. For a new node the first becomes its own.
func OpenSet(paths []string, node int32) (*Set, error) {
	own, err := findOwn(paths)
	if err != nil {
		return nil, err
	}
	others := slices.Delete(slices.Clone(paths), own, own+1)
	if err := carryOutDisowning(paths[own], others, node); err != nil {
		return nil, err
	}
	s := new(Set)
	if s.Dir, err = Open(paths[own], node); err != nil {
		return nil, err
	}
	for _, path := range others {
		d, err := claim(path, node, s.Directory)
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

// All begins with the node's own.
func (s *Set) All() []*Dir { return slices.Concat([]*Dir{s.Dir}, s.More) }

func readIdentity(dir string) (id Identity, err error) {
	data, err := os.ReadFile(filepath.Join(dir, identityFile))
	if err == nil {
		err = json.Unmarshal(data, &id)
	}
	return id, err
}

func findOwn(paths []string) (int, error) {
	own, other := -1, -1
	for i, path := range paths {
		switch id, err := readIdentity(path); {
		case err != nil: // opening it says what is wrong
		case id.Home != "":
			other = i
		case own >= 0:
			return 0, fmt.Errorf("%s and %s each hold a node's metadata, or are one directory; correct log.dirs", paths[own], path)
		default:
			own = i
		}
	}
	if own < 0 && other >= 0 {
		return 0, fmt.Errorf("data directory %s belongs with another that holds the node's metadata, and that one is not there; "+
			"bring it back, or empty them all to start as a new node", paths[other])
	}
	return max(own, 0), nil
}

// Probe says whether the directory can still be read.
func (d *Dir) Probe() error {
	_, err := os.ReadFile(filepath.Join(d.Path, identityFile))
	return err
}
