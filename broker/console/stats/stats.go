// Package stats has the figures that the console asks of a node, and that Kafka's protocol does not carry. It has no I/O.
package stats

import (
	"millrace/broker/lag"
	"millrace/broker/meter"
)

// Query says which figures to get from a node. It passes between nodes as JSON, as Node does.
type Query struct {
	Topics []string `json:"topics,omitempty"`
	// Partitions, if set, asks for each of these partitions of the only topic in Topics.
	Partitions []int32 `json:"partitions,omitempty"`
	Cache      bool    `json:"cache,omitempty"` // look into the page cache, which takes longer
	Disks      bool    `json:"disks,omitempty"`
	Traffic    bool    `json:"traffic,omitempty"`
	// TopicTraffic and ReplyErrors ask for the fields of Node that have those names.
	TopicTraffic bool `json:"topic_traffic,omitempty"`
	ReplyErrors  bool `json:"reply_errors,omitempty"`
}

// Node holds a node's answer to a Query.
type Node struct {
	Topics   map[string]Usage  `json:"topics,omitempty"`
	Leads    map[string]int    `json:"leads,omitempty"`    // how many partitions of each topic it serves as leader
	Replicas map[int32]Replica `json:"replicas,omitempty"` // by partition
	Disks    []Disk            `json:"disks,omitempty"`
	Traffic  *Traffic          `json:"traffic,omitempty"` // nil if the node does not count requests
	// TopicTraffic has the counters bytesIn, recordsIn and bytesOut of each topic.
	TopicTraffic map[string]Reading `json:"topic_traffic,omitempty"`
	// ReplyErrors has counters such as "Produce NOT_ENOUGH_REPLICAS". It is nil if the node does not count requests.
	ReplyErrors *Reading `json:"reply_errors,omitempty"`
}

// Unknown stands for a figure that could not be had, or that the user may not see.
const Unknown = lag.Unknown

// WorseLag returns the greater of two lags, which is Unknown if either is.
func WorseLag(a, b int64) int64 {
	if a == Unknown || b == Unknown {
		return Unknown
	}
	return max(a, b)
}

// Usage describes some replicas together.
type Usage struct {
	Records int64 `json:"records"` // offsets in use, counted at leaders only
	Lag     int64 `json:"lag"`     // of the follower that is furthest behind, in offsets, or Unknown
	Bytes   int64 `json:"bytes"`
	Cached  int64 `json:"cached"` // bytes, or Unknown
	// Remote is nil unless the topic is or has been tiered.
	Remote *RemoteUsage `json:"remote,omitempty"`
}

// RemoteUsage is what some partitions have in remote storage. It is counted at leaders only.
type RemoteUsage struct {
	Bytes   int64 `json:"bytes"`
	Leaders int   `json:"leaders"`
}

// Covering returns the usage, which is Unknown unless it was counted at so many leaders.
func (r *RemoteUsage) Covering(partitions int, sized bool) *RemoteUsage {
	if r != nil && (r.Leaders != partitions || !sized) {
		return &RemoteUsage{Bytes: Unknown}
	}
	return r
}

// Add takes in further replicas.
func (u *Usage) Add(more Usage) {
	u.Records, u.Bytes, u.Lag = u.Records+more.Records, u.Bytes+more.Bytes, WorseLag(u.Lag, more.Lag)
	if more.Remote != nil {
		sum := *more.Remote
		if u.Remote != nil {
			sum.Bytes, sum.Leaders = sum.Bytes+u.Remote.Bytes, sum.Leaders+u.Remote.Leaders
		}
		u.Remote = &sum
	}
	if u.Cached == Unknown || more.Cached == Unknown {
		u.Cached = Unknown
	} else {
		u.Cached += more.Cached
	}
}

// Replica is one node's copy of a partition.
type Replica struct {
	Usage
	Leads  bool            `json:"leads,omitempty"`
	Start  int64           `json:"start"`
	End    int64           `json:"end"`              // the high watermark
	Behind map[int32]int64 `json:"behind,omitempty"` // each follower's lag, if this one leads
}

// Disk is a data directory.
type Disk struct {
	Path     string `json:"path"`
	Lost     bool   `json:"lost"`
	Stalled  bool   `json:"stalled"` // Free and Total are then zero if they are unknown
	Free     int64  `json:"free"`
	Total    int64  `json:"total"`
	Unsynced int64  `json:"unsynced"`
}

// Traffic is what a node has counted since it started.
type Traffic struct {
	Millis   int64                 `json:"millis"` // since it started
	Requests uint64                `json:"requests"`
	Produced uint64                `json:"produced"` // bytes
	Fetched  uint64                `json:"fetched"`
	Latency  [meter.Buckets]uint64 `json:"latency"` // of produces
}

// Reading is the values of some counters on one node. The pages work out rates from one reading to the next.
type Reading struct {
	Millis int64             `json:"millis"` // since the node started
	Counts map[string]uint64 `json:"counts"`
}
