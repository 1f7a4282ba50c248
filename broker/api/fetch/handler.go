// Package fetch serves the APIs that read a partition: Fetch, ListOffsets and OffsetForLeaderEpoch.
//
// A Fetch finds a range of a segment file for each partition, waits if those hold too little, and has the server send
// the ranges by sendfile. It never reads the records.
package fetch

import (
	"millrace/broker/cluster"
	"millrace/broker/session"
)

// Handler serves the package's APIs.
type Handler struct {
	Cluster  *cluster.Cluster
	Sessions *session.Cache
}
