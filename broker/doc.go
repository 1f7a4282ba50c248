// Package broker starts and stops a Millrace node, and wires its parts together. It decides nothing about a request.
//
// A request goes down through these packages, each of which imports only later ones:
//
//	api/*        a handler for each of Kafka's APIs, by family; apis.go here has the one table of them
//	server       reads the request from its connection, checks the login and limits, and sends the reply
//	partition    finds this node's replica of the partition
//	replication  appends to the partition's Raft group, and decides when a batch is committed
//	log          writes and reads the segment files
//
// Handlers also use cluster (the metadata, and who is up and leads), topicadmin, groupcoord, txncoord and inspect.
// access and authz hold the security rules, storage the data directories, and monitor the HTTP port.
package broker
