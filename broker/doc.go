// Package broker runs a Millrace node: it claims a data directory, starts the controller and the
// replicas, and answers Kafka's requests.
//
// Each connection has one goroutine, which handles its requests in order. Only the replies to
// Produce are waited for on a second one, so that writes are pipelined. Each API has a file, and
// api.go has the table that drives dispatch and ApiVersions.
package broker
