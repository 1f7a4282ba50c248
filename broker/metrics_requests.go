package broker

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/meter"
)

// meterSlots has one for each of Kafka's API keys, and one for the private API.
const meterSlots = kmsg.MaxKey + 2

func meterSlot(served kmsg.Key) int { return int(min(uint16(served), meterSlots-1)) }

// newProbe leaves out the console's own requests, so that looking at the figures does not change them.
func (c *conn) newProbe() meter.Probe {
	if c.fromConsole() {
		return meter.Probe{}
	}
	return c.monitor.requests.Probe()
}

// endTiming records the request that has just been handled, and shares its reading of the clock.
func (c *conn) endTiming() time.Time {
	now := time.Now()
	c.probe.End(c.timing, now)
	c.timing = meter.Timing{}
	return now
}

var (
	requestsTotal   = metric("requests_total", "Requests that have been served.", "api")
	requestBytes    = metric("request_bytes_total", "Bytes of requests that have been read.", "api")
	requestDuration = metric("request_duration_seconds", "Time from reading a request to replying, with any wait for commits or records.", "api")
	fetchBytes      = metric("fetch_bytes_total", "Record bytes sent to consumers, by sendfile or by copy.", "path")
)

// collectRequests leaves out the APIs that nobody has used, but for the two that every dashboard shows.
func (b *Broker) collectRequests(out samples) {
	if b.monitor.requests == nil {
		return
	}
	for _, a := range b.apis {
		t := b.monitor.requests.Totals(meterSlot(a.key))
		if t.Requests == 0 && a.key != kmsg.Produce && a.key != kmsg.Fetch {
			continue
		}
		out.counter(requestsTotal, t.Requests, a.name())
		out.counter(requestBytes, t.Bytes, a.name())
		buckets, below := make(map[float64]uint64, meter.Buckets), uint64(0)
		for i, n := range t.Buckets[:meter.Buckets-1] {
			below += n
			buckets[float64(meter.Bound(i))/1e9] = below
		}
		out <- prometheus.MustNewConstHistogram(requestDuration, t.Requests, t.Seconds, buckets, a.name())
	}
	sendfile, copied := b.monitor.requests.Fetched()
	out.counter(fetchBytes, sendfile, "sendfile")
	out.counter(fetchBytes, copied, "copy")
}
