// Package interop checks that what one Kafka client writes through a broker, every other client
// reads back unchanged. It holds the sample records, the matrix of writers and readers, a
// scenario for consumer groups, and the three Go clients; test/compat adds the clients
// that need another runtime.
//
// Everything here runs against rig.Target, so the reference Kafka can confirm each expectation.
package interop
