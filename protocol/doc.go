// Package protocol is the server's side of Kafka's wire protocol: frames, headers and errors over
// the message types of kmsg.
//
// Two messages are coded by hand. A Produce request is decoded with bounded allocation, its batches
// left in the frame. A Fetch response is encoded around holes that are filled from files by sendfile.
//
// A Reader belongs to one goroutine. Everything here is safe on any input.
package protocol
