package replication

// Resident is about how many of the replica's record bytes are in the page cache.
func (r *Replica) Resident() (int64, error) { return r.log().Resident() }
