// Package index keeps the sparse offset and time indexes of one log segment in memory-mapped files.
//
// Both files are arrays of 16-byte slots, and slot n of each describes the same batch:
//
//	.index      offset uint32 | ordinal uint32 | position uint32 | check uint32
//	.timeindex  earlier max timestamp int64    | position uint32 | check uint32
//
// Numbers are big-endian, and offsets and ordinals count from the segment's start. The check mixes
// a slot's content, its number and a salt that names the segment, so a flipped bit, a lost page or
// another segment's file shows up as ErrDamaged at the lookup that would have been misled. Nothing
// has to be verified in advance, and nothing has to be synced: any prefix of an index is a correct
// index, and the owner rebuilds the rest from the segment.
//
// The first stored entry creates the files, and no descriptor stays open. An Index is not
// safe for concurrent use. It returns values, never slices of a mapping.
package index
