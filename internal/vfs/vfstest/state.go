package vfstest

import (
	"fmt"
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
)

// sector is far smaller than a disk's, so that small files tear too.
const sector = 32

type inode int

const (
	root inode = iota
	absent
)

// name is an entry of a directory.
type name struct {
	dir  inode
	base string
}

// link is one atomic change of names.
type link map[name]inode

// file is a directory if it has no versions. Otherwise the first is durable, and the last is in the cache.
type file struct {
	versions []string
	dropped  bool // a sync has failed
}

// state is a file system with its page cache.
type state struct {
	files         []file // by inode
	durable, live map[name]inode
	pending       []link
}

func emptyState() *state {
	return &state{files: make([]file, absent+1), durable: map[name]inode{}, live: map[name]inode{}}
}

func (s *state) clone() *state {
	return &state{slices.Clone(s.files), maps.Clone(s.durable), maps.Clone(s.live), slices.Clone(s.pending)}
}

func (l link) apply(names map[name]inode) {
	for n, to := range l {
		names[n] = to
		if to == absent {
			delete(names, n)
		}
	}
}

func (s *state) link(l link) {
	l.apply(s.live)
	s.pending = append(s.pending, l)
}

// find takes a relative path.
func (s *state) find(path string) (name, inode) {
	if path == "." {
		return name{}, root
	}
	_, dir := s.find(filepath.Dir(path))
	n := name{dir, filepath.Base(path)}
	if found, there := s.live[n]; there {
		return n, found
	}
	return n, absent
}

// create makes a path and its parents, unless they are there.
func (s *state) create(path string, f file) inode {
	if _, found := s.find(path); found != absent {
		return found
	}
	dir := s.create(filepath.Dir(path), file{})
	s.files = append(s.files, f)
	made := inode(len(s.files) - 1)
	s.link(link{{dir, filepath.Base(path)}: made})
	return made
}

func (s *state) see(i inode, content string) {
	if f := &s.files[i]; f.versions[len(f.versions)-1] != content {
		f.versions = append(slices.Clip(f.versions), content)
	}
}

func (s *state) sync(i inode) {
	if f := &s.files[i]; f.versions == nil {
		s.persist(func(l link) bool {
			return slices.ContainsFunc(slices.Collect(maps.Keys(l)), func(n name) bool { return n.dir == i })
		})
	} else if !f.dropped {
		f.versions = f.versions[len(f.versions)-1:]
	}
}

// persist makes the chosen links durable, and with them the earlier ones of the same names.
func (s *state) persist(chosen func(link) bool) {
	var taken, left []link
	needed := map[name]inode{}
	for _, l := range slices.Backward(s.pending) {
		take := chosen(l)
		for n := range l {
			_, later := needed[n]
			take = take || later
		}
		if take {
			taken = append(taken, l)
			maps.Copy(needed, l)
		} else {
			left = append(left, l)
		}
	}
	for _, l := range slices.Backward(taken) {
		l.apply(s.durable)
	}
	slices.Reverse(left)
	s.pending = left
}

// cutPower leaves nothing unsynced with seed 0, the names without the data with 1, and a random part with any other.
func (s *state) cutPower(seed uint64) *state {
	s, random := s.clone(), rand.New(rand.NewPCG(seed, 0))
	s.persist(func(link) bool { return seed == 1 || seed > 1 && random.IntN(2) == 0 })
	s.live, s.pending = maps.Clone(s.durable), nil
	for i, f := range s.files {
		if len(f.versions) > 1 && seed > 1 {
			s.files[i] = file{versions: []string{tear(f.versions, random)}}
		} else if f.versions != nil {
			s.files[i] = file{versions: f.versions[:1]}
		}
	}
	return s
}

func tear(versions []string, random *rand.Rand) string {
	pick := func() string { return versions[random.IntN(len(versions))] }
	content := []byte(pick())
	switch least := len(slices.MinFunc(versions, func(a, b string) int { return len(a) - len(b) })); random.IntN(4) {
	case 0:
		content = content[:least+random.IntN(len(content)-least+1)]
	case 1:
		for at := 0; at < len(content); at += sector {
			if part, other := content[at:min(at+sector, len(content))], pick(); random.IntN(3) == 0 {
				clear(part)
				copy(part, other[min(at, len(other)):])
			}
		}
	}
	return string(content)
}

// paths gives all that can be reached, by relative path.
func (s *state) paths() map[string]inode {
	found := map[string]inode{}
	var walk func(string, inode)
	walk = func(path string, dir inode) {
		for n, i := range s.live {
			if n.dir == dir {
				child := filepath.Join(path, n.base)
				found[child] = i
				if s.files[i].versions == nil {
					walk(child, i)
				}
			}
		}
	}
	walk("", root)
	return found
}

var hashSeed = maphash.MakeSeed()

// fingerprint is the same for two states that no crash can tell apart.
func (s *state) fingerprint() (sum uint64) {
	type version struct {
		path, content string
		number        int
	}
	for path, i := range s.paths() {
		sum += maphash.String(hashSeed, path)
		for number, content := range s.files[i].versions {
			sum += maphash.Comparable(hashSeed, version{path, content, number})
		}
	}
	return sum + uint64(len(s.pending))
}

func (s *state) String() string {
	var out strings.Builder
	paths := s.paths()
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if versions := s.files[paths[path]].versions; versions != nil {
			fmt.Fprintf(&out, "\n\t%s: %d bytes", path, len(versions[len(versions)-1]))
		}
	}
	return out.String()
}
