package replication

import "time"

// refusalMemory is how long a failed write counts against a replica that nobody has written to since.
const refusalMemory = 30 * time.Second

// StorageErr is why this replica's storage would refuse a produce now, or nil.
func (r *Replica) StorageErr() error {
	if r.volume.space.Low() && !r.options.Essential {
		return ErrFull
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.mu.storageErr != nil:
		return r.mu.storageErr
	case r.mu.health.quarantined != nil:
		return r.mu.health.quarantined
	case time.Since(r.mu.refusedAt) < refusalMemory:
		return r.mu.refusal
	}
	return nil
}

// FullDirectories are the paths of the data directories that are down to the floor of free space.
func (n *Node) FullDirectories() (paths []string) {
	for _, v := range n.volumes {
		if v.space.Low() {
			paths = append(paths, v.Path)
		}
	}
	return paths
}
