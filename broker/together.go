package broker

import (
	"errors"
	"sync"

	"millrace/replication/transport"
)

// CloseTogether closes all the brokers of a cluster. They hand nothing over, since none stays to take it.
func CloseTogether(brokers []*Broker) error {
	for _, b := range brokers {
		b.leaving.Store(true)
		b.node.Mesh().SetFlag(transport.Stopping, true)
	}
	failures := make([]error, len(brokers))
	var all sync.WaitGroup
	for i, b := range brokers {
		all.Go(func() { failures[i] = b.Close() })
	}
	all.Wait()
	return errors.Join(failures...)
}
