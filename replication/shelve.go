package replication

import (
	"errors"

	"millrace/internal/sealed"
	"millrace/log"
	"millrace/protocol/batch"
)

// shelve leaves files that cannot be opened as they are, and makes the replica a blank one with its
// term and vote, to which a leader will send the log.
func (r *Replica) shelve(stored record, cause error) error {
	r.logger.Error().Err(cause).Msg("the replica's files are damaged; waiting for a leader's copy to replace them")
	blank, none := genesis(Membership{}, lostEra)
	blank.Term, blank.VoteTerm, blank.VoteFor, blank.Volume = stored.Term, stored.VoteTerm, stored.VoteFor, stored.Volume
	r.files.Store(log.Closed())
	r.mu.record, r.mu.applied, r.mu.checkpointed, r.mu.uncommitted, r.mu.health.shelved = blank, none.progress, progress{}, nil, cause
	if !stored.Incoming {
		return nil
	}
	stored.Incoming = false // or a start would take half a download for the replica's files
	return r.node.store.put(map[string][]byte{recordKey(r.options.Group): sealed.Encode(stored)}).wait()
}

// latest is what the stored state would come to if all its side entries were committed.
func latest(p progress, all sides) progress {
	for _, s := range all[all.governing(p.Index)+1:] {
		p.applySide(s)
	}
	return p
}

// checkUnapplied reads what a state machine that reads records has yet to be given.
func checkUnapplied(l *log.Log, stored record, saved progress) error {
	in := log.Inspection{EpochAt: latest(saved, stored.Sides).Epochs.at}
	for at := saved.End.Offset; at < l.End().Offset; {
		next, damage, err := l.Check(at, in)
		if damage != nil {
			return &damage.CorruptError
		}
		if at = next; err != nil {
			return err
		}
	}
	return nil
}

// checkEpochs finds a batch of a received log that is not of the epoch in which it was written.
func checkEpochs(l *log.Log, known epochs) (err error) {
	readErr := l.EachHeader(l.Start().Ordinal, func(h batch.Header) bool {
		if want := known.at(h.BaseOffset); want >= 0 && want != h.LeaderEpoch {
			err = damagedFrom(h.BaseOffset)
		}
		return err == nil
	})
	return errors.Join(err, readErr)
}
