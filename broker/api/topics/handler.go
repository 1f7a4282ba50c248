// Package topics serves the APIs that describe, create, grow and delete topics, and DeleteRecords.
package topics

import (
	"millrace/broker/cluster"
	"millrace/broker/topicadmin"
)

// Handler serves the package's APIs.
type Handler struct {
	Cluster *cluster.Cluster
	Topics  *topicadmin.Admin
}
