package server

import (
	"strings"
	"sync/atomic"
	"time"

	"millrace/broker/quota"
)

// ClientCheckInterval is how soon a long wait should notice that its client has gone.
const ClientCheckInterval = time.Second

// mute is a time for which a connection's next request is not read. Clients from before KIP-219, and
// those with acks=0, do not wait by themselves, so this is all that holds them back.
type mute struct {
	quotas *quota.Set // that caused it; nil if there is no mute
	until  time.Time
}

// ThrottleCount is what quotas of one kind have done on this node.
type ThrottleCount struct{ Requests, Millis atomic.Uint64 }

// UnderQuotas reports whether Charge and FetchAllowance must be called. The console is exempt, since its requests have
// no connection to mute.
func (c *Conn) UnderQuotas() bool { return c.server.quotas.InForce() != nil && !c.FromConsole() }

// Muted reports whether the next request will have to wait, because the client is over a quota.
func (c *Conn) Muted() bool { return c.mute.quotas != nil }

// quotaClient is valid only as long as the request.
func (c *Conn) quotaClient() quota.Client {
	return quota.Client{User: strings.TrimPrefix(string(c.Who.Principal), "User:"), ID: c.Frame.BorrowClientID()}
}

// Charge counts bytes against the client's quota, and returns the throttle time for the reply.
func (c *Conn) Charge(kind quota.Kind, bytes int64, now time.Time) (throttleMillis int32) {
	inForce := c.server.quotas.InForce()
	return c.throttle(kind, inForce, c.server.quotas.Charge(kind, c.quotaClient(), bytes, now), now)
}

// FetchAllowance is what the client's quota has left. If it is over its quota, it gets a throttle time for an empty reply.
func (c *Conn) FetchAllowance(now time.Time) (bytes, throttleMillis int32) {
	inForce := c.server.quotas.InForce()
	bytes, wait := c.server.quotas.Room(quota.Fetch, c.quotaClient(), now)
	return bytes, c.throttle(quota.Fetch, inForce, wait, now)
}

func (c *Conn) throttle(kind quota.Kind, inForce *quota.Set, wait time.Duration, now time.Time) int32 {
	if wait > 0 {
		c.mute = mute{inForce, now.Add(wait)}
		c.server.Throttled[kind].Requests.Add(1)
		c.server.Throttled[kind].Millis.Add(uint64(wait.Milliseconds()))
	}
	return int32(wait.Milliseconds())
}

// awaitUnmute waits for the mute to end. It ends early on a shutdown, when the quotas change (an operator may be correcting
// this one), and when the client leaves, after which what it has sent is still read.
func (c *Conn) awaitUnmute() error {
	m := c.mute
	c.mute = mute{}
	c.endTiming() // the wait is no part of the request
	if err := c.FlushReplies(); err != nil {
		return err
	}
	for left := time.Until(m.until); left > 0; left = time.Until(m.until) {
		if c.muteTimer == nil {
			c.muteTimer = time.NewTimer(left)
		}
		c.muteTimer.Reset(min(left, ClientCheckInterval))
		select {
		case <-c.muteTimer.C:
		case <-c.server.ctx.Done():
			return c.server.ctx.Err()
		}
		if c.server.quotas.InForce() != m.quotas || left > ClientCheckInterval && c.ClientGone() {
			break
		}
	}
	return nil
}
