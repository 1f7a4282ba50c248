// Package broker starts and stops a Millrace node, and wires its parts together. It decides nothing about a request.
//
// A request passes through these packages, in this order:
//
//	server       reads the request from its connection, checks the login and limits, and later sends the reply
//	api/*        has a handler for each of Kafka's APIs, by family; apis.go here gives server the one table of them
//	partition    finds this node's replica of the partition
//	replication  appends to the partition's Raft group, and decides when a batch is committed
//	log          writes and reads the segment files
//
// Handlers also use cluster (the metadata, and who is up and leads), topicadmin, groupcoord, txncoord and inspect.
// access and authz hold the security rules, storage the data directories, and monitor the HTTP port.
package broker
