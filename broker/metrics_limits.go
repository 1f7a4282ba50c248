package broker

var (
	maxConnections     = metric("max_connections", "The most connections that clients may have.")
	limitedConnections = metric("limited_connections_total", "Connections that a limit has refused or closed.", "limit")
	memoryUsed         = metric("request_memory_bytes", "Memory that requests and replies have reserved.")
	memorySize         = metric("request_memory_max_bytes", "The value of queued.max.request.bytes in effect.")
	memoryWaiters      = metric("request_memory_waiters", "Requests that wait for memory.")
)

func (b *Broker) collectLimits(out samples) {
	m := b.memory
	out.gauge(maxConnections, float64(b.conns.admission.most))
	out.counter(limitedConnections, b.refused.connections.Load(), "connections")
	out.counter(limitedConnections, b.refused.stalled.Load(), "stall")
	out.counter(limitedConnections, b.refused.memory.Load(), "memory")
	out.gauge(memoryUsed, float64(m.used()))
	out.gauge(memorySize, float64(m.size))
	out.gauge(memoryWaiters, float64(m.frames.Waiting()+m.work.Waiting()+m.records.Waiting()+m.turns.Waiting()))
}

func (m requestMemory) used() int64 {
	return m.frames.Used() + m.work.Used() + m.polls.Used() + m.records.Used() + m.replies.Used()
}
