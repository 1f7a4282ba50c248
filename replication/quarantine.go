package replication

import (
	"errors"

	"millrace/internal/sealed"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
)

// quarantine leaves files that cannot be opened as they are, and makes the replica an uninitialized one with its
// term and vote, to which a leader will send the log.
func (r *Replica) quarantine(stored raftlog.Record, cause error) error {
	r.logger.Error().Err(cause).Msg("the replica's files are damaged; waiting for a leader's copy to replace them")
	empty, none := raftlog.Bootstrap(Membership{}, raftlog.DamagedEpoch)
	empty.Term, empty.VoteTerm, empty.VoteFor, empty.Volume = stored.Term, stored.VoteTerm, stored.VoteFor, stored.Volume
	r.files.Store(log.Closed())
	r.mu.Record, r.mu.applied, r.mu.checkpointed, r.mu.uncommitted, r.mu.health.quarantined = empty, none.Applied, raftlog.Applied{}, nil, cause
	if !stored.Incoming {
		return nil
	}
	stored.Incoming = false // or a start would take half a download for the replica's files
	return r.node.store.Put(map[string][]byte{statedb.RecordKey(r.options.Group): sealed.Encode(stored)}).Wait()
}

// checkUnapplied reads what a state machine that reads records has yet to be given.
func checkUnapplied(l *log.Log, stored raftlog.Record, saved raftlog.Applied) error {
	in := log.Inspection{EpochAt: saved.Latest(stored.Meta).Epochs.At}
	for at := saved.End.Offset; at < l.End().Offset; {
		next, damage, err := l.Check(at, in)
		if damage != nil {
			return &damage.CorruptError
		}
		at = next
		if err != nil {
			return err
		}
	}
	return nil
}

// checkEpochs finds a batch of a received log that is not of the epoch in which it was written.
func checkEpochs(l *log.Log, known raftlog.Epochs) (err error) {
	readErr := l.EachHeader(l.Start().Ordinal, func(h batch.Header) bool {
		if want := known.At(h.BaseOffset); want >= 0 && want != h.LeaderEpoch {
			err = damagedFrom(h.BaseOffset)
		}
		return err == nil
	})
	return errors.Join(err, readErr)
}
