// Package txns serves the APIs of transactions and idempotent producers. It authorizes each request, and package txncoord runs it.
package txns

import (
	"millrace/broker/cluster"
	"millrace/broker/groupcoord"
	"millrace/broker/txncoord"
)

// Handler serves the package's APIs.
type Handler struct {
	Cluster      *cluster.Cluster
	Groups       *groupcoord.Coordinator
	Transactions *txncoord.Coordinator
}
