package quota

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// AlterRequest returns the request that changes the entity's rates.
func (e Entity) AlterRequest(ops []kmsg.AlterClientQuotasRequestEntryOp) *kmsg.AlterClientQuotasRequest {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: ops}
	for _, p := range e.Parts() {
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: p.Type, Name: p.Name})
	}
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
}

// Described returns the quotas in a reply, in order of precedence. It leaves out those that only Kafka can have.
func Described(reply *kmsg.DescribeClientQuotasResponse) (all []Change) {
	for _, entry := range reply.Entries {
		var parts []Part
		for _, p := range entry.Entity {
			parts = append(parts, Part{Type: p.Type, Name: p.Name})
		}
		rates := map[string]float64{}
		for _, v := range entry.Values {
			if slices.Contains(Keys[:], v.Key) {
				rates[v.Key] = v.Value
			}
		}
		if entity, err := EntityOf(parts); err == nil && len(rates) > 0 {
			all = append(all, Change{Entity: entity, Rates: rates})
		}
	}
	slices.SortFunc(all, func(a, b Change) int { return a.Compare(b.Entity) })
	return all
}
