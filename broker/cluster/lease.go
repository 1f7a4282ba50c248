package cluster

import (
	"context"
	"time"
)

// SettingsLease is how long after the start of a barrier a node may take its groups' settings to be current. A change of them
// is acknowledged only this long after its commit. So a node knows of every acknowledged change at the cost of four barriers
// a second, however many records its groups give up on.
const SettingsLease = 250 * time.Millisecond

// SettingsConfirmed reports whether State has every change of a group's settings that had been acknowledged by some time.
func (c *Cluster) SettingsConfirmed(at time.Time) bool {
	began := c.leaseBegan.Load()
	return len(c.State().Nodes) <= 1 || began != nil && at.Sub(*began) < SettingsLease
}

// ConfirmSettings returns nil once SettingsConfirmed holds for a time that has passed. Concurrent callers share a barrier.
func (c *Cluster) ConfirmSettings(ctx context.Context, at time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
	defer cancel()
	select {
	case c.renewingLease <- struct{}{}:
		defer func() { <-c.renewingLease }()
	case <-ctx.Done():
		return ErrNoController
	}
	if c.SettingsConfirmed(at) {
		return nil
	}
	began := time.Now()
	if _, err := c.CurrentState(ctx); err != nil {
		return err
	}
	c.leaseBegan.Store(&began)
	return nil
}

// OutwaitSettingsLeases comes between the commit of a group's settings and its acknowledgement.
func (c *Cluster) OutwaitSettingsLeases() {
	if len(c.State().Nodes) > 1 {
		time.Sleep(SettingsLease)
	}
}
