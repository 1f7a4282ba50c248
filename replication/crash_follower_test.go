package replication

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"testing"

	"millrace/internal/vfs/vfstest"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
	"millrace/replication/wire"
)

// entry is a no-op if it has no value.
type entry struct {
	term  uint64
	value string
}

// raftLog begins with the bootstrap state, at index 1.
type raftLog []entry

func (l raftLog) last() raftlog.EntryID { return entryID(uint64(len(l)), l[len(l)-1].term) }

func (l raftLog) values() (values []string) {
	for _, e := range l {
		if e.value != "" {
			values = append(values, e.value)
		}
	}
	return values
}

// followerPromise is what a follower's leaders know of it.
type followerPromise struct {
	cacheEpoch      string
	flushing        bool
	term            uint64
	held, sent      raftLog // its log is a prefix of one of them
	cached, durable int     // so many entries outlive the process, and the power
}

// scriptedLeaders plays the leaders of one follower.
type scriptedLeaders struct {
	process
	followerPromise
	run *vfstest.Run[followerPromise]
}

func (f *scriptedLeaders) tell() { f.run.Promise(f.followerPromise) }

func (f *scriptedLeaders) open() (err error) {
	if f.run.PowerCut {
		f.cacheEpoch += "+"
	}
	if f.held == nil {
		f.held, f.cached, f.durable = raftLog{{}}, 1, 1
	}
	f.tell()
	options := testOptions(members(1, 2, 3)...)
	if f.flushing {
		options.Flush.Messages = 1
	}
	f.process, err = startProcess(f.run.Dir, f.cacheEpoch, f.run.PowerCut, options)
	return err
}

// propose follows so many of the entries that it holds with others.
func (f *scriptedLeaders) propose(keep int, term uint64, values ...string) {
	f.sent, f.cached, f.durable = slices.Clone(f.held[:keep]), min(f.cached, keep), min(f.durable, keep)
	for _, value := range values {
		f.sent = append(f.sent, entry{term, value})
	}
}

func (f *scriptedLeaders) acknowledged(synced bool) {
	f.held, f.cached, f.term = f.sent, len(f.sent), f.sent.last().Term
	if synced || f.flushing {
		f.durable = f.cached
	}
	f.tell()
}

func (f *scriptedLeaders) send(request wire.AppendRequest, data []byte) error {
	f.tell()
	if reply := f.r.role.receive(member(1), request, data); reply.Result != wire.Accepted {
		return fmt.Errorf("%+v got %+v", request, reply)
	}
	f.acknowledged(request.Meta != nil)
	return nil
}

// elect sends the no-op of a new leader, which lacks the last entries.
func (f *scriptedLeaders) elect(term uint64, lacks int) error {
	prev := f.held[:len(f.held)-lacks].last()
	f.propose(int(prev.Index), term, "")
	return f.send(wire.AppendRequest{Term: term, Prev: prev, Meta: noop(prev.Index+1, term)}, nil)
}

func (f *scriptedLeaders) append(commit uint64, values ...string) error {
	prev := f.held.last()
	f.propose(len(f.held), prev.Term, values...)
	return f.send(wire.AppendRequest{Term: prev.Term, Prev: prev, Commit: commit},
		stamped(batch.Offset(len(f.held.values())), prev.Term, values...))
}

func (f *scriptedLeaders) sync() error {
	err := f.checkpoint()
	if err == nil {
		f.acknowledged(true)
	}
	return err
}

// script is a leader's end of a stream.
type script struct {
	net.Conn
	io.Reader
}

func (s script) Read(p []byte) (int, error)  { return s.Reader.Read(p) }
func (s script) Write(p []byte) (int, error) { return len(p), nil }

// install sends the two segments that a leader has left, far past the follower's end.
func (f *scriptedLeaders) install() error {
	term := f.term + 1
	values := numbered(fmt.Sprint(term, "/"), 4)
	f.propose(len(f.held), term, slices.Concat([]string{"", "deleted"}, values)...)
	f.tell()
	end := len(f.sent.values())
	first := log.Point{Offset: batch.Offset(end - 4), Ordinal: log.Ordinal(end - 4)}
	o := wire.SnapshotHeader{
		Group: testGroup, Term: term, Replaces: f.held.last(), First: first,
		Checkpoint: raftlog.Checkpoint{Applied: raftlog.Applied{
			Index: f.sent.last().Index, Term: term, End: log.Point{Offset: batch.Offset(end)}, Start: first.Offset,
			Epochs: raftlog.Epochs{{Epoch: int32(term), Start: first.Offset - 1}}, Members: Membership{Voters: members(1, 2, 3)}, MembersIndex: 1,
		}, Machine: strconv.AppendInt(nil, int64(end), 10)},
	}
	var stream []byte
	for _, i := range []batch.Offset{0, 2} {
		data := stamped(first.Offset+i, term, values[i:i+2]...)
		stream = slices.Concat(stream, wire.Frame(wire.Chunk{Segment: first.Offset + i, Length: int64(len(data))}), data)
	}
	err := f.n.handler.receiveSnapshot(context.Background(), script{Reader: bytes.NewReader(append(stream, wire.Frame(wire.Chunk{})...))}, o)
	if err == nil {
		f.acknowledged(true)
	}
	return err
}

// check returns the log that the replica has.
func (f *scriptedLeaders) check() (raftLog, error) {
	records, err := f.records()
	if err != nil {
		return nil, err
	}
	r := f.r
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	last, least := int(r.store.ViewLocked().LastIndex()), f.cached
	if f.run.PowerCut {
		least = f.durable
	}
	switch applied := r.store.Machine.(*counter).n; {
	case r.store.Quarantined != nil:
		return nil, r.store.Quarantined
	case last < least || r.store.Term < f.term || applied != int(r.store.Applied.End.Offset):
		return nil, fmt.Errorf("it ends at index %d in term %d, with %d batches applied up to %+v, after %+v", last, r.store.Term,
			applied, r.store.Applied.End, f.followerPromise)
	case r.store.IntegrityLocked() != raftlog.Intact && (f.flushing || f.cacheEpoch == ""):
		return nil, fmt.Errorf("it is suspect for no reason, after %+v", f.followerPromise)
	case last < f.cached && r.store.IntegrityLocked() == raftlog.Intact:
		return nil, fmt.Errorf("it is trusted, and ends at index %d after %+v", last, f.followerPromise)
	}
	for _, want := range []raftLog{f.held, f.sent} {
		if last <= len(want) && holdsLocked(r, want[:last], records) {
			return want[:last], nil
		}
	}
	return nil, fmt.Errorf("it has %+v and %+v, after %+v", r.store.Meta, records, f.followerPromise)
}

func holdsLocked(r *Replica, want raftLog, records map[batch.Offset]found) bool {
	var offset batch.Offset
	for i, e := range want {
		if raftIndex := uint64(i + 1); raftIndex >= r.store.Meta[0].Index && r.store.Meta.ID(raftIndex).Term != e.term {
			return false
		}
		if e.value == "" {
			continue
		}
		if offset >= r.store.Applied.Start && records[offset] != (found{value: e.value, epoch: int32(e.term)}) {
			return false
		}
		offset++
	}
	return offset == r.store.EndLocked().Offset
}

func recoverFollower(run *vfstest.Run[followerPromise], p followerPromise) error {
	f := &scriptedLeaders{run: run, followerPromise: p}
	defer func() { f.kill() }()
	if err := f.open(); err != nil {
		return err
	}
	held, err := f.check()
	if err != nil || run.Last {
		return err
	}
	// Until it has answered a leader, a power cut may still undo what the last run left unfinished.
	f.held = held
	term := max(f.term, held.last().Term) + 10
	f.propose(len(held), term, "")
	if p.held != nil {
		f.held = p.held
	}
	return f.send(wire.AppendRequest{Term: term, Prev: held.last(), Meta: noop(held.last().Index+1, term)}, nil)
}

func followerSubject(flushing bool, steps ...func(*scriptedLeaders) error) vfstest.Subject[followerPromise] {
	work := func(run *vfstest.Run[followerPromise]) error {
		f := &scriptedLeaders{run: run, followerPromise: followerPromise{flushing: flushing}}
		defer func() { f.kill() }()
		for _, step := range slices.Concat([]func(*scriptedLeaders) error{(*scriptedLeaders).open, elects(1, 0)}, steps) {
			if err := step(f); err != nil {
				return unlessInjected(run, err)
			}
		}
		return nil
	}
	return vfstest.Subject[followerPromise]{Work: work, Recover: recoverFollower, Hollow: statedb.ReserveFile}
}

func elects(term uint64, lacks int) func(*scriptedLeaders) error {
	return func(f *scriptedLeaders) error { return f.elect(term, lacks) }
}

func appends(commit uint64, values ...string) func(*scriptedLeaders) error {
	return func(f *scriptedLeaders) error { return f.append(commit, values...) }
}

var followerSubjects = map[string]vfstest.Subject[followerPromise]{
	"conflict": followerSubject(false, appends(3, "a", "b", "c"), (*scriptedLeaders).sync, elects(2, 0), appends(3, "d"),
		elects(3, 4), appends(5, "e")),
	"flushed": followerSubject(true, appends(0, "a"), appends(3, "b", "c")),
	"install": followerSubject(false, appends(3, "a"), (*scriptedLeaders).install, (*scriptedLeaders).install),
}

func TestFollowerCrashesAtEveryChange(t *testing.T) {
	for name, subject := range followerSubjects {
		t.Run(name, subject.CrashEverywhere)
	}
}

func TestFollowerFailsAtEveryChange(t *testing.T) {
	for name, subject := range followerSubjects {
		t.Run(name, subject.FailEverywhere)
	}
}

func TestCrashPointsShowAMissingSync(t *testing.T) {
	for function, name := range map[string]string{"FlushIfDue": "flushed", "begin": "conflict", "Download": "install"} {
		t.Run(function, func(t *testing.T) { followerSubjects[name].MissesSync(t, function) })
	}
}
