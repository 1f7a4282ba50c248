// Package compact removes from a log's finished segments every record whose key has a later one.
//
// A pass reads the segments twice. The first reading finds the superseded records, in bounded memory
// and in time linear in the data, however many keys there are: what does not fit is spread over a
// scratch file by hash, and taken one bucket at a time. The second writes the survivors to new
// segments, at their offsets, and has the log swap them in from the oldest on. So a crash at any step
// leaves a log in which each key's last value is what it was.
package compact
