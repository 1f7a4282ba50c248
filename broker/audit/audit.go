// Package audit records who was denied what, and who changed what.
//
// It writes a bounded number of lines in each interval between two calls of Flush, yet drops nothing. A denial that is a
// repeat, or is over the bound, is counted, and Flush writes the count. A change that is over the bound waits for the
// next interval. Text from clients appears only in fields, never in a message.
//
// A Log is safe for concurrent use. A nil Log records nothing.
package audit

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker/acl"
	"millrace/broker/auth"
)

// Interval is how often Run flushes.
const Interval = 10 * time.Second

// The bounds of one interval.
const (
	maxDenials = 1000   // distinct denials
	maxClients = 100    // clients whose denials past maxDenials get a count of their own
	maxChanges = 20_000 // twice the largest request for ACLs
	// maxTextBytes keeps every legal topic name whole.
	maxTextBytes = 256
)

// Denial is an operation that a client was refused.
type Denial struct {
	Who       auth.Identity
	API       string
	Operation acl.Operation
	Kind      acl.Kind
	Name      string
}

// Change is something that a client did, or may have done if it failed.
type Change struct {
	Who    auth.Identity
	API    string
	Kind   acl.Kind
	Name   string
	Detail string // never a secret
	Err    error
}

// Log is a broker's audit log.
type Log struct {
	out  zerolog.Logger
	file *os.File // nil if the lines go to the server's output
	mu   struct {
		sync.Mutex
		repeats  map[Denial]*int64
		unlisted map[auth.Identity]*int64 // the zero identity stands for all that do not fit
		changes  int
		flushed  chan struct{}
	}
}

// Open appends to a file, or with an empty path writes to the server's output, whatever its level.
func Open(path string, server zerolog.Logger) (*Log, error) {
	l := &Log{out: server.Level(zerolog.InfoLevel)}
	if path != "" {
		var err error
		if l.file, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
			return nil, fmt.Errorf("cannot open audit.log.file: %w", err)
		}
		l.out = zerolog.New(&fallback{file: l.file, server: l.out}).With().Timestamp().Logger()
	}
	l.mu.repeats, l.mu.unlisted, l.mu.flushed = map[Denial]*int64{}, map[auth.Identity]*int64{}, make(chan struct{})
	return l, nil
}

// fallback gives the server's output the lines that the file does not take.
type fallback struct {
	mu     sync.Mutex
	file   io.Writer
	server zerolog.Logger
	torn   bool // the file ends in part of a line
}

func (f *fallback) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	data := line
	if f.torn {
		data = append([]byte{'\n'}, line...)
	}
	n, err := f.file.Write(data)
	f.torn = err != nil && (f.torn || n > 0)
	if err != nil {
		f.server.Error().Err(err).RawJSON("line", line[:len(line)-1]).Msg("cannot write to audit.log.file")
	}
	return len(line), nil
}

// Denied writes or counts a denial. It never waits for the next interval.
func (l *Log) Denied(d Denial) {
	if l == nil {
		return
	}
	if len(d.Name) > maxTextBytes {
		d.Name = d.Name[:maxTextBytes] + "..."
	}
	if l.count(d) {
		l.writeDenial(d, 1)
	}
}

// count reports whether the denial is to be written now.
func (l *Log) count(d Denial) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := l.mu.repeats[d]; n != nil {
		*n++
		return false
	}
	if len(l.mu.repeats) < maxDenials {
		d.Name = strings.Clone(d.Name) // it may lie in a request's frame
		l.mu.repeats[d] = new(int64)
		return true
	}
	if l.mu.unlisted[d.Who] == nil && len(l.mu.unlisted) >= maxClients {
		d.Who = auth.Identity{}
	}
	if l.mu.unlisted[d.Who] == nil {
		l.mu.unlisted[d.Who] = new(int64)
	}
	*l.mu.unlisted[d.Who]++
	return false
}

func (l *Log) line(event string, who auth.Identity) *zerolog.Event {
	//nolint:zerologlint // the caller sends it
	return l.out.Info().Str("audit", event).Str("principal", string(who.Principal)).Str("host", who.Host)
}

func (l *Log) writeDenial(d Denial, count int64) {
	l.line("denied", d.Who).Str("api", d.API).Stringer("operation", d.Operation).
		Stringer("resource", d.Kind).Str("name", d.Name).Int64("count", count).Msg("denied a request")
}

// Changed writes a change. If the interval is full, it first waits for the next, or for the context to end.
func (l *Log) Changed(ctx context.Context, c Change) {
	if l == nil {
		return
	}
	for full := l.reserve(); full != nil; {
		select {
		case <-full:
			full = l.reserve()
		case <-ctx.Done():
			full = nil
		}
	}
	l.line("changed", c.Who).Str("api", c.API).Stringer("resource", c.Kind).Str("name", c.Name).
		Str("detail", c.Detail).Err(c.Err).Msg("made a change")
}

// reserve counts a change and returns nil. If the interval is full, it returns a channel that the next Flush closes.
func (l *Log) reserve() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.mu.changes == maxChanges {
		return l.mu.flushed
	}
	l.mu.changes++
	return nil
}

// Flush writes the counts, and begins an interval.
func (l *Log) Flush() {
	l.mu.Lock()
	repeats, unlisted := l.mu.repeats, l.mu.unlisted
	close(l.mu.flushed)
	l.mu.repeats, l.mu.unlisted, l.mu.changes, l.mu.flushed = map[Denial]*int64{}, map[auth.Identity]*int64{}, 0, make(chan struct{})
	l.mu.Unlock()
	for d, n := range repeats {
		if *n > 0 {
			l.writeDenial(d, *n)
		}
	}
	for who, n := range unlisted {
		l.line("denied", who).Int64("count", *n).Msg("denied more requests than can be listed")
	}
}

// Run flushes until the context ends.
func (l *Log) Run(ctx context.Context) {
	ticker := time.NewTicker(Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			l.Flush()
		case <-ctx.Done():
			return
		}
	}
}

// Close writes the last counts.
func (l *Log) Close() {
	if l == nil {
		return
	}
	l.Flush()
	if l.file != nil {
		_ = l.file.Close() // each write has reported its own failure
	}
}
