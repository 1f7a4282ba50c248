// Package nodes serves Kafka's APIs about the cluster's nodes: describing them, electing leaders and reassigning partitions.
package nodes

import (
	"millrace/broker/cluster"
	"millrace/broker/inspect"
	"millrace/broker/topicadmin"
)

// Handler serves the package's APIs.
type Handler struct {
	Cluster   *cluster.Cluster
	Topics    *topicadmin.Admin
	Inspector *inspect.Inspector
}
