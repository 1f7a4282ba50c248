package broker

// ReadyTogether reports whether all the brokers of a cluster are ready, and each would name every one of
// them to a client, at its present address. A broker that is ready may not have heard of the others yet.
func ReadyTogether(brokers []*Broker) bool {
	for _, b := range brokers {
		if b.Ready() != nil {
			return false
		}
		for _, other := range brokers {
			if !b.partitions.View().State.Has(other.description) || !b.isUp(other.self.Node) {
				return false
			}
		}
	}
	return true
}
