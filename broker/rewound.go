package broker

import (
	"fmt"
	"path/filepath"

	"millrace/replication/transport"
)

// RewoundError ends a broker whose data directory is an old copy. The next Start sets the data aside,
// and the node joins its cluster as one with a new disk.
type RewoundError struct {
	Witness string // the peer address of the node that remembers more
	message string
}

func (e *RewoundError) Error() string { return e.message }

func (b *Broker) disownDirectory(witness transport.Hello) error {
	b.leaving.Store(true) // it has no right to hand anything over
	cause := fmt.Sprintf("data directory %s is an old copy: node %d has seen it further on, so it has forgotten votes or records", b.dir.Path, witness.Member.Node)
	aside, err := b.dir.Disown()
	if err != nil {
		return fmt.Errorf("%s; start the node with an empty directory, since this one cannot be written: %w", cause, err)
	}
	return &RewoundError{witness.Address, fmt.Sprintf("%s; as the node starts again its data is set aside in %s, and it rejoins empty",
		cause, filepath.Join(b.dir.Path, aside))}
}
