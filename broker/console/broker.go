package console

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/admin"
	"millrace/broker/lag"
	"millrace/broker/meter"
)

// Broker is the node that serves the console. A method that takes a context acts for its auth.Identity.
type Broker interface {
	// Ready returns nil if the broker should be sent clients, and otherwise why not.
	Ready() error
	// Enter fails while the broker starts or stops. Otherwise it keeps the broker open until leave is
	// called. Every method below needs that.
	Enter() (leave func(), err error)

	// Self is this node's id.
	Self() int32
	// Addresses are those by which this node is known, as HOST:PORT.
	Addresses() []string
	// Allows checks the ACLs without auditing a denial. It is for filtering what is shown.
	Allows(ctx context.Context, operation acl.Operation, kind acl.Kind, name string) bool
	// May is Allows for what a request names, so it audits a denial. It fails until the node knows its ACLs.
	May(ctx context.Context, operation acl.Operation, kind acl.Kind, name string) (bool, error)
	// WouldAllow returns all that the user could do to the cluster if these were its ACLs.
	WouldAllow(ctx context.Context, set *acl.Set) acl.Operations
	// AuditChange records a change whose Kafka request is not audited, unless err shows that it was refused.
	AuditChange(ctx context.Context, kind acl.Kind, name, detail string, err error)
	// Request has a node serve a Kafka request as its Kafka port would, ACLs included.
	Request(ctx context.Context, node int32, request kmsg.Request) (kmsg.Response, error)
	// Find does the same for a lookup by key.
	Find(ctx context.Context, node int32, request admin.Find) (admin.Reply, error)
	// Schemas calls the schema registry, with the rights that its REST API asks for. An error wraps a *kerr.Error.
	Schemas(ctx context.Context, request admin.SchemaRequest) (admin.SchemaReply, error)
	// HasKeyIndex reports whether a topic has key.index=true.
	HasKeyIndex(topic string) bool

	// Collect gives the metrics as they are now. It checks no ACL, and nor do those below.
	Collect(chan<- prometheus.Metric)
	// TopicTotals lists the topics of which this node has a replica.
	TopicTotals() []TopicTotals
	// OffsetsTopic describes the topic that holds the groups. It has no partitions until a group needs it.
	OffsetsTopic() (name string, partitions int)
	// Status describes the cluster.
	Status(ctx context.Context) *admin.Status
	// ShareCounts asks the partitions' leaders. It returns the counts in the same order.
	ShareCounts(ctx context.Context, partitions []admin.SharePartition) []admin.ShareCounts
	// Schedule describes what a topic has scheduled. It returns nil for a topic that is no schedule.
	Schedule(ctx context.Context, topic string) (*admin.Schedule, error)
	// NodeStats asks a node for the figures that Kafka's protocol does not carry.
	NodeStats(ctx context.Context, node int32, request StatsQuery) (NodeStats, error)
}

// StatsQuery says which figures to get from a node. It passes between nodes as JSON, as NodeStats does.
type StatsQuery struct {
	Topics []string `json:"topics,omitempty"`
	// Partitions, if set, asks for each of these partitions of the only topic in Topics.
	Partitions []int32 `json:"partitions,omitempty"`
	Cache      bool    `json:"cache,omitempty"` // look into the page cache, which takes longer
	Disks      bool    `json:"disks,omitempty"`
	Traffic    bool    `json:"traffic,omitempty"`
	// TopicTraffic and ReplyErrors ask for the fields of NodeStats that have those names.
	TopicTraffic bool `json:"topic_traffic,omitempty"`
	ReplyErrors  bool `json:"reply_errors,omitempty"`
}

// NodeStats holds a node's answer to a StatsQuery.
type NodeStats struct {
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

// covering returns the usage, which is Unknown unless it was counted at so many leaders.
func (r *RemoteUsage) covering(partitions int, sized bool) *RemoteUsage {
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
