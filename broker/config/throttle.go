package config

import (
	"fmt"
	"regexp"
	"strings"
)

// Replicas is a list of PARTITION:NODE pairs with commas between them, or * for all.
type Replicas string

// Has reports whether the list names a node's replica of a partition.
func (r Replicas) Has(partition int, node int32) bool {
	return r == "*" || r != "" && strings.Contains(","+string(r)+",", fmt.Sprintf(",%d:%d,", partition, node))
}

var replicaPair = regexp.MustCompile(`^([0-9]+:[0-9]+)?$`)

func replicas(field func(*Broker) *Replicas) codec {
	const accepts = "PARTITION:NODE,... or *"
	return codec{
		accepts: accepts,
		parse: func(b *Broker, raw string) error {
			items := splitList(raw)
			for _, item := range items {
				if raw != "*" && !replicaPair.MatchString(item) {
					return expected(accepts)
				}
			}
			*field(b) = Replicas(strings.Join(items, ","))
			return nil
		},
		format: func(b *Broker) string { return string(*field(b)) },
	}
}
