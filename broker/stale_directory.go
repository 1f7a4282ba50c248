package broker

import (
	"fmt"
	"path/filepath"

	"millrace/replication/transport"
)

// StaleDirectoryError ends a broker whose data directory is an old copy. The next Start sets the data aside,
// and the node joins its cluster as one with a new disk.
type StaleDirectoryError struct {
	Reporter string // the peer address of the node that remembers more
	message  string
}

func (e *StaleDirectoryError) Error() string { return e.message }

// disownDirectory handles a peer that remembers a later state of this node's data directory.
func (b *Broker) disownDirectory(reporter transport.Hello) error {
	b.stopping.Store(true) // so that it transfers no leadership, which it may not rightly hold
	cause := fmt.Sprintf("data directory %s is an old copy: node %d has seen it further on, so it has forgotten votes or records",
		b.storage.Dirs.Path, reporter.Member.Node)
	aside, err := b.storage.Dirs.ScheduleSetAside()
	if err != nil {
		return fmt.Errorf("%s; start the node with an empty directory, since this one cannot be written: %w", cause, err)
	}
	message := fmt.Sprintf("%s; as the node starts again its data is set aside in %s, and it rejoins empty",
		cause, filepath.Join(b.storage.Dirs.Path, aside))
	return &StaleDirectoryError{reporter.Address, message}
}
