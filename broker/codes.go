package broker

import (
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication"
)

var codes = []struct {
	cause error
	kind  *kerr.Error
}{
	// First, because damage found on disk may wrap any of the batch errors.
	{replication.ErrStorage, kerr.KafkaStorageError},
	{replication.ErrNotLeader, kerr.NotLeaderForPartition},
	{replication.ErrStalled, kerr.NotController}, // on which admin clients ask where to go, and try again
	{replication.ErrTimeout, kerr.RequestTimedOut},
	{replication.ErrTooFewCopies, kerr.NotEnoughReplicasAfterAppend},
	{log.ErrClosed, kerr.NotLeaderForPartition},
	{log.ErrOutOfRange, kerr.OffsetOutOfRange},
	{batch.ErrCorrupt, kerr.CorruptMessage},
	{batch.ErrInvalid, kerr.InvalidRecord},
	{batch.ErrOldFormat, kerr.InvalidRecord},
	{batch.ErrTooLarge, kerr.MessageTooLarge},
	{batch.ErrTimestamp, kerr.InvalidTimestamp},
}

// codeOf is Kafka's code for an error.
func codeOf(err error) int16 {
	if err == nil {
		return 0
	}
	if kind, ok := errors.AsType[*kerr.Error](err); ok {
		return kind.Code
	}
	for _, c := range codes {
		if errors.Is(err, c.cause) {
			return c.kind.Code
		}
	}
	return kerr.UnknownServerError.Code
}

// maxMessageBytes keeps a message that quotes a client's text well inside a string's 16-bit length.
const maxMessageBytes = 2000

// describe is the code and the message with which a reply reports an error.
func describe(err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	message := err.Error()
	return codeOf(err), new(strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "?"))
}

// readFailure reports an error from a partition's files, and gives the code for it.
func (b *Broker) readFailure(r *replication.Replica, err error) error {
	if err == nil || errors.Is(err, log.ErrOutOfRange) || errors.Is(err, log.ErrClosed) {
		return err
	}
	b.noisy.Error().Err(err).Msg("cannot read a partition")
	if errors.Is(err, replication.ErrNoSoundCopy) {
		return kerr.CorruptMessage // clients show this to their users, where they retry a storage error in silence
	}
	r.DoubtFile(err)
	return kerr.KafkaStorageError
}

// codeForOldClient stands in for the storage error where a request's version predates it.
func codeForOldClient(err error, predates bool) int16 {
	if code := codeOf(err); code != kerr.KafkaStorageError.Code || !predates {
		return code
	}
	return kerr.NotLeaderForPartition.Code
}
