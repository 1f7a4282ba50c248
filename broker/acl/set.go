package acl

import (
	"encoding/json"
	"iter"
	"slices"
)

// Set holds distinct entries in order. Nil is the empty set.
type Set struct{ entries []*Entry }

func (s *Set) list() []*Entry {
	if s == nil {
		return nil
	}
	return s.entries
}

func setOf(entries []*Entry) *Set {
	if len(entries) == 0 {
		return nil
	}
	return &Set{entries}
}

// Len counts the entries.
func (s *Set) Len() int { return len(s.list()) }

// All yields the entries of each resource together.
func (s *Set) All() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for _, e := range s.list() {
			if !yield(*e) {
				return
			}
		}
	}
}

// With returns the set with entries that have passed Check.
func (s *Set) With(entries []Entry) *Set { return s.merge(entries, true) }

// Without returns the set less some entries, which it need not hold.
func (s *Set) Without(entries []Entry) *Set { return s.merge(entries, false) }

func (s *Set) merge(entries []Entry, keep bool) *Set {
	changes := make([]*Entry, len(entries))
	for i, e := range entries {
		changes[i] = &e
	}
	slices.SortFunc(changes, compare)
	rest, merged := s.list(), make([]*Entry, 0, s.Len()+len(changes))
	for _, e := range slices.CompactFunc(changes, func(a, b *Entry) bool { return *a == *b }) {
		i, found := slices.BinarySearchFunc(rest, e, compare)
		merged, rest = append(merged, rest[:i]...), rest[i:]
		if found {
			rest = rest[1:]
		}
		if keep {
			merged = append(merged, e)
		}
	}
	return setOf(append(merged, rest...))
}

// MarshalJSON writes a list.
func (s *Set) MarshalJSON() ([]byte, error) { return json.Marshal(s.list()) }

// UnmarshalJSON refuses an entry that it does not understand, since that might be a denial.
func (s *Set) UnmarshalJSON(data []byte) error {
	var entries []Entry
	if err := json.Unmarshal(data, &entries); err != nil {
		return err
	}
	for _, e := range entries {
		if err := e.Check(); err != nil {
			return err
		}
	}
	s.entries = new(Set).With(entries).list()
	return nil
}
