// Package transport connects the nodes of a cluster, for all of their Raft groups at once. It knows
// nothing of Raft.
//
// A node dials each peer once per lane, so that a cold disk read never delays a vote, and sends its
// requests on the connections that it dialled. Nothing queued survives a connection. Heartbeats on one lane show that the
// peer is alive, and a long poll on another says which groups it leads. Those are all the traffic that an idle
// cluster has, and neither waits behind the work of any group.
//
// All methods of Mesh may run concurrently.
package transport
