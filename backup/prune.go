package backup

import (
	"fmt"
	"path/filepath"

	"millrace/backup/prune"
	"millrace/internal/vfs"
)

// PlanPrune returns what Prune would decide, and changes nothing.
func PlanPrune(dir string, policy prune.Policy) ([]prune.Decision, error) {
	all, err := List(dir)
	if err != nil {
		return nil, err
	}
	return all.decide(policy)
}

func (all Generations) decide(policy prune.Policy) ([]prune.Decision, error) {
	if err := all.Damage(); err != nil {
		return nil, fmt.Errorf("nothing is pruned, since %w; put that file right, or delete it", err)
	}
	return policy.Decide(all.readable()), nil
}

// Prune drops the generations that the policy does not keep, and the chunks that only they named.
func Prune(dir string, policy prune.Policy) (decisions []prune.Decision, freedBytes int64, err error) {
	held, err := lock(dir)
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = held.Close() }()
	all, err := List(dir)
	if err != nil {
		return nil, 0, err
	}
	if decisions, err = all.decide(policy); err != nil {
		return nil, 0, err
	}
	// Oldest first, so that an interruption never makes an older generation the last copy of a topic.
	for i, d := range decisions {
		if d.Keep() {
			continue
		}
		if err := vfs.Remove(all[i].path); err != nil {
			return nil, 0, err
		}
		// The sync keeps a crash from bringing back a manifest whose chunks have gone.
		if err := vfs.SyncDir(filepath.Dir(all[i].path)); err != nil {
			return nil, 0, err
		}
	}
	left, err := readCatalog(dir)
	if err != nil {
		return nil, 0, err
	}
	freedBytes, err = left.removeUnusedChunks()
	return decisions, freedBytes, err
}
