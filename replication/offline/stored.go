// Package offline examines, repairs and fills the data directories of a node that does not run.
package offline

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
	"millrace/replication/volume"
)

// damagedDir holds the bytes that repairs have set aside.
const damagedDir = "damaged"

// Stored is a replica of a node that does not run. The caller has locked the node's directories.
type Stored struct {
	Group string
	Err   error // why it cannot be examined

	self    membership.Member
	state   string // the path of the node's state file
	dataDir volume.Directory
	record  raftlog.Record
	saved   raftlog.Checkpoint
}

// ReadStored lists a node's replicas by group, and changes nothing. The node's own directory comes first.
func ReadStored(self membership.Member, dirs []volume.Directory) (all []*Stored, err error) {
	path := filepath.Join(dirs[0].Path, statedb.File)
	values, err := statedb.ReadAll(path)
	if err != nil {
		return nil, err
	}
	var groups []string
	for key := range values {
		if group, _, found := strings.Cut(key, "/"); found && key != statedb.WitnessKey(group) {
			groups = append(groups, group)
		}
	}
	slices.Sort(groups)
	for _, group := range slices.Compact(groups) {
		s := &Stored{Group: group, self: self, state: path}
		s.record, s.saved, err = statedb.DecodeReplica(values[statedb.RecordKey(group)], values[statedb.CheckpointKey(group)])
		switch i := slices.IndexFunc(dirs, func(d volume.Directory) bool { return d.ID == s.record.Volume }); {
		case err != nil:
			s.Err = fmt.Errorf("its state in %s is damaged: %w", path, statedb.WithHint(err))
		case i < 0:
			s.Err = errors.New("its segments lie in another data directory; give --data-dir for each of the node's")
		default:
			s.dataDir = dirs[i]
		}
		all = append(all, s)
	}
	return all, nil
}

// dir is where the segments are, even if an install was decided and not finished.
func (s *Stored) dir() string {
	if _, err := os.Stat(s.dataDir.IncomingPath(s.Group)); err == nil && s.record.Incoming {
		return s.dataDir.IncomingPath(s.Group)
	}
	return s.dataDir.ReplicaDir(s.Group)
}

// Bytes is about how much Inspect reads.
func (s *Stored) Bytes() (size int64) {
	if s.Err != nil {
		return 0
	}
	entries, _ := os.ReadDir(s.dir()) // Inspect reports a failure
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && filepath.Ext(entry.Name()) == ".log" {
			size += info.Size()
		}
	}
	return size
}

// Others are the nodes that have a replica too.
func (s *Stored) Others() (nodes []membership.NodeID) {
	for _, member := range s.saved.Latest(s.record.Meta).Members.All() {
		if member != s.self && !member.Witness {
			nodes = append(nodes, member.Node)
		}
	}
	return nodes
}

// pending are the meta entries after the checkpoint.
func (s *Stored) pending() raftlog.MetaEntries { return s.record.Meta.After(s.saved.Index) }

// Inspect reads every byte of the replica's segments, and passes visit each undamaged batch.
func (s *Stored) Inspect(visit func(log.StoredBatch) error) (*log.DirReport, error) {
	if s.Err != nil {
		return nil, s.Err
	}
	boundaries := []batch.Offset{s.saved.End.Offset}
	for _, entry := range s.pending() {
		boundaries = append(boundaries, entry.Before.Offset)
	}
	return log.VerifyDir(log.DirOptions{
		Dir: s.dir(), Synced: s.record.Synced, Start: s.saved.Start,
		EpochAt: s.saved.Latest(s.record.Meta).Epochs.At, Boundaries: boundaries, Visit: visit,
	})
}

// Checkpoint is the offset from which a start applies batches again.
func (s *Stored) Checkpoint() batch.Offset { return s.saved.End.Offset }

func (s *Stored) put(stored raftlog.Record, saved raftlog.Checkpoint) error {
	st, err := statedb.Open(s.state, statedb.NewReserve(filepath.Join(filepath.Dir(s.state), statedb.ReserveFile)))
	if err != nil {
		return err
	}
	err = st.PutReplica(s.Group, stored, saved).Wait()
	return errors.Join(err, st.Close())
}

// NoteDamage has the next start repair what Inspect has found, without waiting for the scrub.
func (s *Stored) NoteDamage(report *log.DirReport) error {
	stored := s.record
	stored.Damaged = nil
	for _, f := range report.Faults[:min(len(report.Faults), raftlog.MaxDamaged)] {
		stored.Damaged = append(stored.Damaged, f.From)
	}
	return s.put(stored, s.saved)
}

// Repair drops the records that Inspect has found damaged, and returns the directory to which their bytes go.
// If there are Others, this becomes the only voter, and their logs will be replaced by its. Like an
// install, it is decided by one write of the state file.
func (s *Stored) Repair(report *log.DirReport) (aside string, err error) {
	stored, saved, err := s.renumbered(report)
	if err != nil {
		return "", err
	}
	v, old := s.dataDir, s.record
	into := v.IncomingPath(s.Group)
	if s.dir() == into {
		return "", errors.New("its files are still being moved into place; start the broker once, and then repair")
	}
	old.Incoming = false
	if err := s.put(old, s.saved); err != nil {
		return "", err
	}
	aside = filepath.Join(v.Path, damagedDir, s.Group, time.Now().UTC().Format("20060102T150405.000Z"))
	err = errors.Join(os.RemoveAll(into), os.MkdirAll(into, vfs.DirMode), os.MkdirAll(aside, vfs.DirMode))
	if err == nil {
		stored.Synced, err = report.Salvage(into, aside)
	}
	for _, dir := range []string{filepath.Dir(into), filepath.Dir(aside), filepath.Join(v.Path, damagedDir), v.Path} {
		err = errors.Join(err, vfs.SyncDir(dir))
	}
	if err != nil {
		return "", errors.Join(err, os.RemoveAll(into), os.RemoveAll(aside))
	}
	if err := s.put(stored, saved); err != nil {
		return "", err
	}
	return aside, v.MoveIn(s.Group)
}

// renumbered is the state that goes with a salvaged log, which has fewer batches. Its compacted index is the checkpoint.
func (s *Stored) renumbered(report *log.DirReport) (stored raftlog.Record, saved raftlog.Checkpoint, err error) {
	stored, saved = s.record, s.saved
	locate := func(p *log.Point) {
		var found bool
		p.Ordinal, found = report.Ordinals[p.Offset]
		if !found {
			err = fmt.Errorf("%s expects a batch to end at offset %d, and none does; %s", s.state, p.Offset, statedb.DamageHint)
		}
	}
	members := saved.Latest(stored.Meta).Members
	shared := len(s.Others()) > 0 || members.HasWitness()
	// Two nodes that are repaired at once must not come to the same term or indexes.
	rank := uint64(slices.Index(members.All(), s.self) + 1)
	if shared { // no other log reaches its compacted index, so each is sent a snapshot
		saved.Index += (rank + 1) << 40
	}
	locate(&saved.End)
	stored.Meta = raftlog.MetaEntries{{Index: saved.Index, Term: saved.Term, Before: saved.End}}
	extend := func(entry raftlog.MetaEntry) {
		locate(&entry.Before)
		entry.Index = stored.Meta.LastIndex(entry.Before.Ordinal) + 1
		stored.Meta = append(stored.Meta, entry)
	}
	for _, entry := range s.pending() {
		extend(entry)
	}
	if shared {
		stored.Term += raftlog.ForceTerms + 100*rank
		alone := membership.Membership{Voters: []membership.Member{s.self}, Version: members.Version}
		extend(raftlog.MetaEntry{Term: stored.Term, Before: report.End, Members: &alone})
	}
	stored.MarkDamaged() // so that the next term says that records may be lost
	stored.Damaged, stored.Committed, stored.Incoming = nil, 0, true
	return stored, saved, err
}
