package classic

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/base"
	"millrace/broker/group/record"
)

// ConsumerType is the protocol type of consumers, whose metadata and assignments the coordinator can decode.
const ConsumerType = "consumer"

// Protocols is the assignment protocols that a member supports, the preferred first.
type Protocols []record.Protocol

// Index returns the position of a protocol, or -1.
func (ps Protocols) Index(name string) int {
	return slices.IndexFunc(ps, func(p record.Protocol) bool { return p.Name == name })
}

// Metadata returns a protocol's metadata. It falls back on the preferred protocol, so no loaded state can make it panic.
func (ps Protocols) Metadata(name *string) []byte {
	return ps[max(0, ps.Index(base.Text(name)))].Metadata
}

// FirstShared returns the position of the first protocol that all of so many members support, or -1.
func (ps Protocols) FirstShared(supporters base.Counts[string], members int) int {
	return slices.IndexFunc(ps, func(p record.Protocol) bool { return supporters[p.Name] == members })
}

// Count adds delta to each protocol's supporters.
func (ps Protocols) Count(supporters *base.Counts[string], delta int) {
	for _, p := range ps {
		supporters.Add(p.Name, delta)
	}
}

// Size is the bytes of the names and the metadata.
func (ps Protocols) Size() (bytes int) {
	for _, p := range ps {
		bytes += len(p.Name) + len(p.Metadata)
	}
	return bytes
}

// ReadSubscription decodes a consumer's metadata.
func ReadSubscription(metadata []byte) (subscription kmsg.ConsumerMemberMetadata, ok bool) {
	err := subscription.ReadFrom(metadata)
	return subscription, err == nil && subscription.Version >= 0
}

// subscribedTopics decodes a consumer's metadata as version 0. Later versions only add fields at the end.
func subscribedTopics(metadata []byte) ([]string, bool) {
	if len(metadata) < 2 {
		return nil, false
	}
	subscription, ok := ReadSubscription(slices.Concat([]byte{0, 0}, metadata[2:]))
	return subscription.Topics, ok
}
