// Package hold keeps what a restore or an import has brought from being deleted before the operator has
// chosen so. The source's own defaults for retention and compaction are not among its data, and its
// records may have aged since, so no setting of the new cluster can be trusted to mean the same.
//
// A hold is the topic setting config.CleanupHold. So it is replicated, backed up and described as any
// other, and leaves the topic's own retention and policy as they were. The package has no I/O.
package hold

import (
	"maps"
	"slices"

	"millrace/broker/config"
	"millrace/broker/metadata"
)

// Place returns the state with every topic held. Internal topics that are only compacted go on as they
// are: that removes only what later records have replaced, and coordinators must read all that is left.
func Place(state *metadata.State) *metadata.State {
	next := *state
	next.Topics = maps.Clone(state.Topics)
	for name, t := range state.Topics {
		if metadata.IsInternal(name) && t.Settings["cleanup.policy"] == "compact" {
			continue
		}
		held := *t
		held.Settings = map[string]string{}
		maps.Copy(held.Settings, t.Settings)
		held.Settings[config.CleanupHold] = "true"
		next.Topics[name] = &held
	}
	return &next
}

// Only returns the hold among a topic's settings, or nil. A request that replaces all of them starts
// from that, since a client that does not know of the hold has not chosen to end it.
func Only(settings map[string]string) map[string]string {
	value, set := settings[config.CleanupHold]
	if !set {
		return nil
	}
	return map[string]string{config.CleanupHold: value}
}

// Topics names those that are held, in order.
func Topics(state *metadata.State) (names []string) {
	for name, t := range state.Topics {
		if only := Only(t.Settings); only != nil {
			settings, _ := config.Topic{}.With(only) // a stored value has been checked
			if settings.CleanupHold {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names
}

// Advice tells the operator how to end a hold.
const Advice = "'millrace topic resume-cleanup --all --dry-run' shows the retention that would apply, " +
	"and without --dry-run puts it into force"
