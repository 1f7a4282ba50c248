package broker

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/quota"
	"millrace/internal/vfs"
)

// mute is a time for which a connection's next request is not read. Clients from before KIP-219, and
// those with acks=0, do not wait by themselves, so this is all that holds them back.
type mute struct {
	under *quota.Set // nil if there is no mute
	until time.Time
}

// throttleCount is what quotas of one kind have done on this node.
type throttleCount struct {
	requests, millis atomic.Uint64
}

func (b *Broker) followQuotas() {
	b.quotas.Follow(func() *quota.Set { return b.controller.State().Quotas })
}

// metered leaves out the console, whose requests have no connection to mute.
func (c *conn) metered() bool {
	return c.quotas.InForce() != nil && !c.fromConsole()
}

// quotaClient is valid only as long as the request.
func (c *conn) quotaClient() quota.Client {
	return quota.Client{User: strings.TrimPrefix(string(c.who.Principal), "User:"), ID: c.request.BorrowClientID()}
}

// charge returns the throttle time for the reply.
func (c *conn) charge(kind quota.Kind, bytes int64, now time.Time) int32 {
	under := c.quotas.InForce()
	return c.throttle(kind, under, c.quotas.Charge(kind, c.quotaClient(), bytes, now), now)
}

func (c *conn) throttle(kind quota.Kind, under *quota.Set, wait time.Duration, now time.Time) int32 {
	if wait > 0 {
		c.mute = mute{under, now.Add(wait)}
		c.throttled[kind].requests.Add(1)
		c.throttled[kind].millis.Add(uint64(wait.Milliseconds()))
	}
	return int32(wait.Milliseconds())
}

// limitFetch cuts a request down to what its quota has left, which is never less than one batch. If
// the client is over its quota already, it returns the throttle time for an empty reply.
func (c *conn) limitFetch(request *kmsg.FetchRequest, now time.Time) int32 {
	under := c.quotas.InForce()
	room, wait := c.quotas.Room(quota.Fetch, c.quotaClient(), now)
	request.MaxBytes = min(request.MaxBytes, room)
	if wait > 0 && request.SessionEpoch == 0 {
		request.SessionEpoch = -1 // a client takes no session from an empty reply, so none is opened
	}
	return c.throttle(quota.Fetch, under, wait, now)
}

func (c *conn) chargeFetch(records []vfs.Range, now time.Time) int32 {
	var bytes int64
	for _, r := range records {
		bytes += r.Length
	}
	return c.charge(quota.Fetch, bytes, now)
}

// sitOut waits for the mute to end. It is cut short by a shutdown, by a change of the quotas, which
// may be the repair of this one, and by the client's leaving, after which what it sent is still read.
func (c *conn) sitOut() error {
	m := c.mute
	c.mute = mute{}
	c.endTiming() // the wait is no part of the request
	if err := c.flushOwn(); err != nil {
		return err
	}
	for left := time.Until(m.until); left > 0; left = time.Until(m.until) {
		if c.muteTimer == nil {
			c.muteTimer = time.NewTimer(left)
		}
		c.muteTimer.Reset(min(left, peerCheckInterval))
		select {
		case <-c.muteTimer.C:
		case <-c.ctx.Done():
			return c.ctx.Err()
		}
		if c.quotas.InForce() != m.under || left > peerCheckInterval && vfs.PeerClosed(c.socket) {
			break
		}
	}
	return nil
}

var (
	throttledRequests = metric("throttled_requests_total", "Requests that left their client over a quota, or found it so.", "api")
	throttledSeconds  = metric("throttled_seconds_total", "Throttle time that those requests were given.", "api")
)

func (b *Broker) collectThrottling(out samples) {
	for kind, key := range [...]kmsg.Key{quota.Produce: kmsg.Produce, quota.Fetch: kmsg.Fetch} {
		out.counter(throttledRequests, b.throttled[kind].requests.Load(), key.Name())
		out.add(prometheus.CounterValue, throttledSeconds, float64(b.throttled[kind].millis.Load())/1000, []string{key.Name()})
	}
}
