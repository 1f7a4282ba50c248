// Package wire tests a broker process from outside, with raw Kafka frames and hand-built record
// batches, so that no client library repairs, retries or hides what the broker answers.
//
// The suite runs against Millrace, or against Apache Kafka when MILLRACE_TEST_TARGET is "kafka".
// Passing on Kafka shows that a test expects the right thing. Every expectation that differs
// between the two is in departures_test.go.
//
// Tests run in parallel on one shared broker, each with topics of its own. Only those that restart
// a broker or change its settings start another.
package wire
