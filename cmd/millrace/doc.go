// Millrace is a log broker that speaks Kafka's protocol. "millrace serve" runs one, and "millrace dev"
// a local cluster. The other commands are clients on the Kafka port, with no other way into the broker.
//
// Results go to standard output, and everything else to standard error. A command that fails
// prints one line with the cause and the likely cure, and exits with 1, or with 2 if it was called
// wrongly; exit.go has the statuses that a caller can ask for. docs/reference/command-line.md is the reference.
package main
