package authz

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"millrace/broker/acl"
	"millrace/broker/audit"
	"millrace/broker/auth"
	"millrace/broker/config"
)

// ErrStaleACLs says that a node which has just started cannot yet be sure that it has the current ACLs.
var ErrStaleACLs = errors.New("waiting for most of the controller's voters, to learn the current ACLs")

// confirmTimeout is how long a request waits for such a node to confirm its ACLs.
const confirmTimeout = 5 * time.Second

// Authorizer holds the ACLs that are in force on this node. While ACLs are off it allows everything.
type Authorizer struct {
	Audit *audit.Log // nil if nothing is audited

	ctx       context.Context
	enabled   bool
	policy    acl.Policy
	index     atomic.Pointer[acl.Index] // it allows only super users until the ACLs are confirmed
	confirmed chan struct{}             // closed once they are
	mu        struct {
		sync.Mutex
		indexed *acl.Set
	}
}

// New returns an Authorizer whose ACLs have yet to be confirmed. Its waits end with ctx.
func New(ctx context.Context, settings config.Access, auditLog *audit.Log) *Authorizer {
	a := &Authorizer{Audit: auditLog, ctx: ctx, enabled: settings.Authorizer != "", confirmed: make(chan struct{})}
	for _, user := range settings.SuperUsers {
		a.policy.SuperUsers = append(a.policy.SuperUsers, auth.Principal(user))
	}
	a.index.Store(acl.NewIndex(nil, a.policy)) // before OpenUnless is set, which would let everyone in
	a.policy.AllowIfNoACL = settings.AllowIfNoACL
	return a
}

// Enabled reports whether ACLs are enforced.
func (a *Authorizer) Enabled() bool { return a.enabled }

// Confirmed reports whether the node is known to have every ACL that was changed while it was away.
func (a *Authorizer) Confirmed() bool {
	if !a.enabled {
		return true
	}
	select {
	case <-a.confirmed:
		return true
	default:
		return false
	}
}

// CanDecide reports whether a decision about a principal would be up to date. That always holds for super users, so
// that they can recover a controller that has lost its voters.
func (a *Authorizer) CanDecide(p auth.Principal) bool {
	return a.Confirmed() || a.index.Load().IsSuper(p)
}

// AwaitConfirmed waits a few seconds for Confirmed, and otherwise returns ErrStaleACLs.
func (a *Authorizer) AwaitConfirmed() error {
	select {
	case <-a.confirmed:
		return nil
	case <-time.After(confirmTimeout):
	case <-a.ctx.Done():
	}
	return ErrStaleACLs
}

// Update puts the latest ACLs into force. It does nothing until a call has set confirm.
func (a *Authorizer) Update(latest func() *acl.Set, confirm bool) {
	if !a.enabled {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	set, confirmed := latest(), a.Confirmed()
	if confirmed && set != a.mu.indexed || !confirmed && confirm {
		a.mu.indexed = set
		a.index.Store(acl.NewIndex(set, a.policy))
		if !confirmed {
			close(a.confirmed)
		}
	}
}

// WouldAllow returns all that a client could do to the cluster if set were in force.
func (a *Authorizer) WouldAllow(set *acl.Set, who auth.Identity) acl.Operations {
	if !a.enabled {
		return -1
	}
	return acl.NewIndex(set, a.policy).Operations(who, acl.Cluster, acl.ClusterName)
}
