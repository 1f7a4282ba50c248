// Package transport connects the nodes of a cluster, for all of their Raft groups at once. It knows
// nothing of Raft.
//
// A node dials each peer once per lane, so that a cold disk read never delays a vote, and sends its
// requests on the connections that it dialled. Nothing queued survives a connection. On the control
// lane it keeps a long poll open, whose answers show that the peer is alive and say which groups it
// leads. That poll is all the traffic that an idle cluster has.
//
// All methods of Mesh may run concurrently.
package transport
