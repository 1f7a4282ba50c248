// Package protocol is the server's side of Kafka's wire protocol: frames, headers and errors over
// the message types of kmsg.
//
// A request is measured before it is decoded, so that its caller can find room for it or refuse it. A Fetch
// response is encoded by hand, around holes that are filled from files by sendfile.
//
// A Reader belongs to one goroutine. Everything here is safe on any input.
package protocol
