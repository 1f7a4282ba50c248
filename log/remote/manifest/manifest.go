// Package manifest says which objects hold a partition's records in remote storage. It does no I/O.
//
// A Manifest is part of a partition's replicated state, and changes only by Apply. It stays small however many objects
// there are: PageSize references of one level are written to a page, which is an object too, and one reference to
// the page takes their place. No object is ever rewritten.
package manifest

import (
	"slices"
	"sort"

	"millrace/protocol/batch"
)

// PageSize keeps a manifest of 100,000 segments below 80 references, and a lookup to four pages.
const PageSize = 16

// Ref refers to a segment in remote storage, or to a page of references.
type Ref struct {
	Object
	Level        int8  `json:"level,omitempty"`      // 0 for a segment; a page is one above its references
	Bytes        int64 `json:"bytes"`                // of the batches
	IndexBytes   int64 `json:"indexBytes,omitempty"` // of the index, which follows a segment's batches
	MaxTimestamp int64 `json:"maxTimestamp"`
	Date         int64 `json:"date"` // from which its newest segment ages, in Unix milliseconds
}

// Manifest is never changed in place. Nil stands for a partition that has nothing in remote storage.
type Manifest struct {
	Dir   string       `json:"dir"`   // begins the names of the objects, and ends in a slash
	Start batch.Offset `json:"start"` // the log start offset, which lies in the first reference
	Refs  []Ref        `json:"refs"`  // in order, with no gap or overlap
	// ExpiredBytes are those of the segments below Start that the first reference still counts.
	ExpiredBytes int64 `json:"expiredBytes,omitempty"`
	// Inherited has the directories of the clusters that this one was restored from, oldest first. Its leader never deletes there.
	Inherited []Inherited `json:"inherited,omitempty"`
}

// Inherited is a directory of another cluster. It has the objects up to a term, which all end at or below To.
type Inherited struct {
	Dir  string       `json:"dir"`
	Term int32        `json:"term"`
	To   batch.Offset `json:"to"`
}

// LastTerm is that of the newest object, or 0.
func (m *Manifest) LastTerm() (term int32) {
	for i := 0; m != nil && i < len(m.Refs); i++ {
		term = max(term, m.Refs[i].Term)
	}
	return term
}

// Inherit returns the manifest for a restored partition, whose objects go to another directory. Its terms must be above
// LastTerm. Offsets would not tell its objects from the old ones, since it may write a page of old segments.
func (m *Manifest) Inherit(dir string) *Manifest {
	if m == nil {
		return nil
	}
	next := *m
	next.Dir = dir
	if n := len(m.Inherited); n == 0 || m.Inherited[n-1].Term < m.LastTerm() {
		next.Inherited = append(slices.Clip(m.Inherited), Inherited{m.Dir, m.LastTerm(), m.End()})
	}
	return &next
}

// End is the first offset that has not been uploaded, or 0.
func (m *Manifest) End() batch.Offset {
	if m == nil {
		return 0
	}
	return m.Refs[len(m.Refs)-1].To
}

// Bytes is the size of the batches in remote storage.
func (m *Manifest) Bytes() int64 {
	if m == nil {
		return 0
	}
	return Size(m.Refs) - m.ExpiredBytes
}

// Size adds up the batches that references stand for.
func Size(refs []Ref) (bytes int64) {
	for _, ref := range refs {
		bytes += ref.Bytes
	}
	return bytes
}

// Name is that of a reference's object in the store.
func (m *Manifest) Name(ref Ref) string {
	for _, inherited := range m.Inherited {
		if ref.Term <= inherited.Term {
			return inherited.Dir + ref.Base()
		}
	}
	return m.Dir + ref.Base()
}

// Since returns the references that end after an offset.
func Since(refs []Ref, offset batch.Offset) []Ref {
	return refs[sort.Search(len(refs), func(i int) bool { return refs[i].To > offset }):]
}

// Change is an entry of the partition's Raft log.
type Change struct {
	Dir string `json:"dir,omitempty"`
	// Start is the log start offset. It never lowers the manifest's.
	Start batch.Offset `json:"start,omitempty"`
	// Add has segments that continue the manifest, and pages that replace the references that they cover.
	Add []Ref `json:"add,omitempty"`
	// ExpiredBytes, if set, is the manifest's at Start.
	ExpiredBytes *int64 `json:"expiredBytes,omitempty"`
	// Clear gives up all that is in remote storage.
	Clear bool `json:"clear,omitempty"`
}

// Apply returns the manifest after a change. It leaves out an object that does not fit, which is then abandoned.
func (m *Manifest) Apply(c Change) *Manifest {
	if c.Clear {
		return nil
	}
	next := Manifest{Dir: c.Dir, Start: c.Start}
	if m != nil {
		next = *m
	}
	for _, ref := range c.Add {
		next.add(ref)
	}
	trimmed := next.Trim(c.Start)
	if trimmed != nil && c.ExpiredBytes != nil && trimmed.Start == c.Start {
		trimmed.ExpiredBytes = *c.ExpiredBytes
	}
	return trimmed
}

func (m *Manifest) add(ref Ref) {
	switch {
	case ref.Page:
		covered := Since(m.Refs, ref.From)
		if last := slices.IndexFunc(covered, func(r Ref) bool { return r.To == ref.To }); last >= 0 && covered[0].From >= ref.From {
			m.Refs = slices.Concat(m.Refs[:len(m.Refs)-len(covered)], []Ref{ref}, covered[last+1:])
		}
	case len(m.Refs) == 0 && ref.From <= m.Start, len(m.Refs) > 0 && ref.From == m.End():
		m.Refs = append(slices.Clip(m.Refs), ref)
	}
}

// Trim returns a copy of the manifest without the records below an offset.
func (m *Manifest) Trim(start batch.Offset) *Manifest {
	if m == nil {
		return nil
	}
	next := *m
	next.Start = max(m.Start, start)
	next.Refs = Since(m.Refs, next.Start)
	if len(next.Refs) == 0 {
		return nil
	}
	if len(next.Refs) < len(m.Refs) {
		next.ExpiredBytes = 0
	}
	for len(next.Inherited) > 0 && next.Inherited[0].To <= next.Start {
		next.Inherited = next.Inherited[1:]
	}
	return &next
}

// FullPage returns the oldest references that should be replaced by a page, or nil.
func (m *Manifest) FullPage() []Ref {
	for i := 0; m != nil && i+PageSize <= len(m.Refs); i++ {
		if m.Refs[i].Level == m.Refs[i+PageSize-1].Level { // levels never rise along the list
			return m.Refs[i : i+PageSize]
		}
	}
	return nil
}

// PageOf is the reference to a new page.
func PageOf(refs []Ref, term int32, id uint64) Ref {
	page := Ref{
		Object: Object{From: refs[0].From, To: refs[len(refs)-1].To, Term: term, ID: id, Page: true},
		Level:  refs[0].Level + 1, Bytes: Size(refs), MaxTimestamp: batch.NoTimestamp,
	}
	for _, ref := range refs {
		page.MaxTimestamp, page.Date = max(page.MaxTimestamp, ref.MaxTimestamp), max(page.Date, ref.Date)
	}
	return page
}
