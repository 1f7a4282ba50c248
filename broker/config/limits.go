package config

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// Limits bound what clients can make a broker hold.
type Limits struct {
	RequestMemoryBytes  int64  // -1 suits it to the memory
	RequestEntries      int    // -1 suits it to the limits on partitions and groups
	MaxConnections      int    // -1 suits it to the descriptors and the memory
	MaxPerAddress       int    // -1 suits it to MaxConnections
	AddressOverrides    string // HOST:COUNT,...
	MaxHTTPConnections  int
	MaxStall            time.Duration
	MaxGroups           int // over the cluster
	MaxTransactionalIDs int // likewise
}

const overrideList = "HOST:COUNT,..."

var limitSettings = []setting{
	{
		name: "queued.max.request.bytes", initial: "-1",
		value: positiveOrNone(func(b *Broker) *int64 { return &b.Limits.RequestMemoryBytes }, math.MaxInt64),
		help:  "The memory for requests and replies in flight. Past it, requests wait. -1 means a quarter of the machine's or the control group's.",
	},
	{
		name: "request.max.entries", initial: "-1",
		value: positiveOrNone(func(b *Broker) *int { return &b.Limits.RequestEntries }, math.MaxInt32),
		help: "The most entries in all the arrays of one request, such as topics and partitions. " +
			"-1 means ten times max.partitions, whose -1 counts as 200,000, or twice max.groups, and at least 1,000,000.",
	},
	{
		name: "group.max.bytes", initial: "67108864",
		value: integer(func(b *Broker) *int { return &b.Groups.MaxBytes }, 1, 1<<29),
		help:  "The most bytes in a classic group's subscriptions and assignments, in another group's member, or in one commit of offsets.",
	},
	{
		name: "max.connections", initial: "-1",
		value: integer(func(b *Broker) *int { return &b.Limits.MaxConnections }, -1, math.MaxInt32),
		help:  "The most connections of clients. -1 means the descriptors that segments and peers leave, and at most one for each 64 KiB of memory.",
	},
	{
		name: "max.connections.per.ip", initial: "-1",
		value: integer(func(b *Broker) *int { return &b.Limits.MaxPerAddress }, -1, math.MaxInt32),
		help:  "The most from one address. -1 means 90% of max.connections.",
	},
	{
		name: "max.connections.per.ip.overrides",
		value: text(func(b *Broker) *string { return &b.Limits.AddressOverrides }, overrideList, func(raw string) (string, error) {
			_, err := parseAddressOverrides(raw)
			return raw, err
		}),
		help: "Other limits for some addresses. Names are looked up at the start.",
	},
	{
		name: "http.max.connections", initial: "256",
		value: integer(func(b *Broker) *int { return &b.Limits.MaxHTTPConnections }, 1, math.MaxInt32),
		help:  "The most connections to the HTTP port. One address may have 90% of them.",
	},
	{
		name: "connections.max.stall.ms", initial: "60000",
		value: millis(func(b *Broker) *time.Duration { return &b.Limits.MaxStall }),
		help:  "How long a client may send no more of a request or read no more of a reply, and how long a request waits for memory.",
	},
	{
		name: "max.groups", initial: "500000",
		value: integer(func(b *Broker) *int { return &b.Limits.MaxGroups }, 1, math.MaxInt32),
		help:  "The most groups in the cluster. Each partition of __consumer_offsets takes an equal share.",
	},
	{
		name: "max.transactional.ids", initial: "5000000",
		value: integer(func(b *Broker) *int { return &b.Limits.MaxTransactionalIDs }, 1, math.MaxInt32),
		help:  "The most transactional ids in the cluster. Each partition of __transaction_state takes an equal share.",
	},
}

const (
	// LeastDefaultPartitions is what max.partitions allows by default, however little memory there is.
	LeastDefaultPartitions = 10_000
	// mostDefaultPartitions bounds the time of a failover or a start, which more memory does not shorten.
	mostDefaultPartitions = 200_000
	// memoryPerPartition leaves over half of the memory to requests and the page cache.
	memoryPerPartition = 32 << 10
)

// PartitionLimit is max.partitions on a node that may use so many bytes of memory.
func (b Broker) PartitionLimit(memoryBytes int64) int {
	if b.MaxPartitions > 0 {
		return b.MaxPartitions
	}
	return int(min(max(memoryBytes/memoryPerPartition, LeastDefaultPartitions), mostDefaultPartitions))
}

// MaxRequestEntries is request.max.entries. By default a request has room to name every partition, each with its
// own topic and a list of replicas, or every group.
func (b Broker) MaxRequestEntries() int {
	if b.Limits.RequestEntries > 0 {
		return b.Limits.RequestEntries
	}
	partitions := b.PartitionLimit(math.MaxInt64) // so that nodes of any size take the same requests
	return int(min(max(1_000_000, 10*int64(partitions), 2*int64(b.Limits.MaxGroups)), math.MaxInt32))
}

// PerAddress is AddressOverrides by host.
func (l Limits) PerAddress() map[string]int {
	counts, _ := parseAddressOverrides(l.AddressOverrides) // it was checked when it was set
	return counts
}

func parseAddressOverrides(raw string) (map[string]int, error) {
	counts := map[string]int{}
	for _, entry := range splitList(raw) {
		at := strings.LastIndexByte(entry, ':')
		count, err := strconv.ParseUint(strings.TrimSpace(entry[at+1:]), 10, 31)
		host := strings.Trim(entry[:max(at, 0)], "[] ")
		if host == "" || err != nil {
			return nil, expected(overrideList)
		}
		counts[host] = int(count)
	}
	return counts, nil
}
