package topicadmin

import (
	"context"
	"errors"
	"slices"

	"millrace/broker/metadata"
	"millrace/protocol"
)

// movesPerCommand keeps a command far below the size of the controller's segments.
const movesPerCommand = 1000

// Reassign begins moves that have been checked, and returns an error for each.
func (a *Admin) Reassign(ctx context.Context, moves []metadata.Move) (failures []error) {
	for some := range slices.Chunk(moves, movesPerCommand) {
		err := a.proposePlacement(ctx, metadata.Command{Reassign: some})
		if _, refused := errors.AsType[*protocol.Error](err); refused && len(some) > 1 {
			// The metadata has changed under one of them, which is no reason to fail the rest.
			failures = slices.Concat(failures, a.Reassign(ctx, some[:len(some)/2]), a.Reassign(ctx, some[len(some)/2:]))
			continue
		}
		if err == nil {
			a.cluster.Logger.Info().Int("partitions", len(some)).Msg("reassigning partitions")
		}
		failures = append(failures, slices.Repeat([]error{err}, len(some))...)
	}
	a.cluster.Reconcile(ctx)
	return failures
}
