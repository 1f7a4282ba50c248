// Package pin keeps objects in remote storage for a backup, or for a cluster that was restored from one. A pin is an
// object too, so it outlives the cluster, and any process that can write to the store can change it.
//
// No pin is missed, if a listing shows the writes that were done before it began:
//
//   - A broker lists the pins after it has seen the commit that gave an object up, and before it deletes the object.
//   - A backup pins all of a cluster's objects before it asks for the manifests, and only then narrows its pin to those.
//
// So if the listing lacks the pin, the commit came before the manifests, which then do not have the object.
//
// A killed backup would leave all objects pinned. So that pin has a lifetime, after which a broker deletes it, and the backup
// checks that it is still there once the narrow one is. No clock decides whether an object is safe.
package pin

import (
	"cmp"
	"slices"
	"strings"

	"millrace/log/remote/manifest"
	"millrace/protocol/batch"
)

// Pin is what one holder needs.
type Pin struct {
	// Holder is the URL of a backup, or the id of a cluster.
	Holder string `json:"holder"`
	// All, unless it is empty, pins every object whose name begins with it.
	All string `json:"all,omitempty"`
	// LifetimeMillis, with All, is how long a broker must have seen the pin before it deletes it.
	LifetimeMillis int64  `json:"lifetimeMs,omitempty"`
	Ranges         Ranges `json:"ranges"`
}

// Range is the offsets in [From, To).
type Range struct {
	From batch.Offset `json:"from"`
	To   batch.Offset `json:"to"`
}

// Ranges pins the objects that overlap them, by a partition's directory. Those of one are in order, with gaps between.
type Ranges map[string][]Range

// Add pins the objects of a manifest, which may be nil.
func (r Ranges) Add(m *manifest.Manifest) {
	if m == nil {
		return
	}
	for _, inherited := range m.Inherited {
		r.add(inherited.Dir, Range{m.Start, inherited.To})
	}
	r.add(m.Dir, Range{m.Start, m.End()})
}

// Merge pins what others do.
func (r Ranges) Merge(others Ranges) {
	for dir, ranges := range others {
		r.add(dir, ranges...)
	}
}

func (r Ranges) add(dir string, more ...Range) {
	all := slices.Concat(r[dir], more)
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.From, b.From) })
	merged := all[:0]
	for _, next := range all {
		if last := len(merged) - 1; last >= 0 && next.From <= merged[last].To {
			merged[last].To = max(merged[last].To, next.To)
		} else {
			merged = append(merged, next)
		}
	}
	r[dir] = merged
}

// Since returns the ranges without the offsets below each directory's start.
func (r Ranges) Since(start func(dir string) batch.Offset) Ranges {
	left := Ranges{}
	for dir, ranges := range r {
		from := start(dir)
		for _, one := range ranges {
			if one.To > from {
				left.add(dir, Range{max(one.From, from), one.To})
			}
		}
	}
	return left
}

// Set is all the pins in a store, by the names of their objects.
type Set map[string]*Pin

// Of returns the ranges that a holder has pinned.
func (s Set) Of(holder string) Ranges {
	ranges := Ranges{}
	for _, p := range s {
		if p.Holder == holder {
			ranges.Merge(p.Ranges)
		}
	}
	return ranges
}

// Holder returns one holder that needs an object, or "".
func (s Set) Holder(name string) string {
	cut := strings.LastIndexByte(name, '/') + 1
	o, ours := manifest.ParseBase(name[cut:])
	overlaps := func(r Range) bool { return o.From < r.To && r.From < o.To }
	for _, p := range s {
		if ours && (p.All != "" && strings.HasPrefix(name, p.All) || slices.ContainsFunc(p.Ranges[name[:cut]], overlaps)) {
			return p.Holder
		}
	}
	return ""
}
