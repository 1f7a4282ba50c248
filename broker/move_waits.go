package broker

import (
	"maps"
	"slices"

	"github.com/rs/zerolog"

	"millrace/broker/admin"
	"millrace/broker/metadata"
)

// moveWaits are the nodes for which moves were last known to wait.
type moveWaits struct{ nodes []metadata.NodeID }

// announce logs each node once, when moves begin to wait for it.
func (w *moveWaits) announce(logger zerolog.Logger, moves map[metadata.NodeID]int) {
	nodes := slices.Sorted(maps.Keys(moves))
	for _, node := range nodes {
		if !slices.Contains(w.nodes, node) {
			logger.Warn().Int("partitions", moves[node]).Msg("reassignments wait for " + admin.AdviceOnAwaited(node))
		}
	}
	w.nodes = nodes
}
