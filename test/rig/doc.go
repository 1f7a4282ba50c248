// Package rig runs real broker processes on loopback for tests and benchmarks: the Millrace
// binary, or Apache Kafka from its jars. Both take the same settings and the same calls, so one
// scenario can be pointed at either. A Broker runs alone, or as a node of a Cluster. The rig also injects
// faults (Network, Disk, Broker.DelayDisk), and has the helpers that all suites of processes share.
package rig
