package broker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker/acl"
	"millrace/broker/audit"
	"millrace/broker/auth"
	"millrace/broker/config"
	"millrace/broker/metadata"
)

// authorizer holds the ACLs that are in force on this node. It is nil while ACLs are off.
type authorizer struct {
	policy acl.Policy
	index  atomic.Pointer[acl.Index] // it allows only super users until the ACLs are current
	ready  chan struct{}             // closed once they are
	mu     struct {
		sync.Mutex
		indexed *acl.Set
	}
}

func newAuthorizer(settings config.Access) *authorizer {
	if settings.Authorizer == "" {
		return nil
	}
	a := &authorizer{ready: make(chan struct{})}
	for _, user := range settings.SuperUsers {
		a.policy.SuperUsers = append(a.policy.SuperUsers, auth.Principal(user))
	}
	a.index.Store(acl.NewIndex(nil, a.policy))
	a.policy.OpenUnless = settings.AllowIfNoACL
	return a
}

func (a *authorizer) current() bool {
	if a == nil {
		return true
	}
	select {
	case <-a.ready:
		return true
	default:
		return false
	}
}

// canJudge reports whether a verdict on a principal would be the current one.
func (a *authorizer) canJudge(p auth.Principal) bool { return a.current() || a.index.Load().IsSuper(p) }

// follow puts the latest ACLs into force, if they are known to be current or confirmed says so.
func (a *authorizer) follow(latest func() *metadata.State, confirmed bool) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	set, current := latest().ACLs, a.current()
	if current && set != a.mu.indexed || !current && confirmed {
		a.mu.indexed = set
		if a.index.Store(acl.NewIndex(set, a.policy)); !current {
			close(a.ready)
		}
	}
}

func (b *Broker) openAccess(auditLogger zerolog.Logger) (err error) {
	settings := b.config.Access
	if b.authorizer = newAuthorizer(settings); b.authorizer == nil && settings.AuditFile == "" {
		return nil
	}
	if b.audit, err = audit.Open(settings.AuditFile, auditLogger); err == nil {
		b.workers.Go(func() { b.audit.Run(b.ctx) })
	}
	return err
}

var errStaleACLs = errors.New("waiting for most of the controller's voters, to learn the current ACLs")

// confirmACLs makes sure, once, that this node has every ACL that was changed while it was away.
func (b *Broker) confirmACLs() error {
	if b.authorizer.current() {
		return nil
	}
	if !b.controller.Replica().Alone() {
		ctx, cancel := context.WithTimeout(b.ctx, registerTimeout)
		defer cancel()
		if _, err := b.currentState(ctx); err != nil {
			return errStaleACLs
		}
	}
	b.authorizer.follow(b.accessState, true)
	return nil
}

// warnOfACLs names the two ways in which a node's settings are unlikely to be what was meant.
func (b *Broker) warnOfACLs() {
	switch count, settings := b.controller.State().ACLs.Len(), b.config.Access; {
	case b.authorizer == nil && count > 0:
		b.logger.Warn().Int("acls", count).Msg("the cluster has ACLs, and this node lets every client do everything, as allow.unprotected.access says")
	case b.authorizer != nil && count == 0 && len(settings.SuperUsers) == 0 && !settings.AllowIfNoACL:
		b.logger.Warn().Msg("there are no ACLs and no super.users, so no client can do anything")
	}
}

// aclPatience is how long a request waits for a node that has just started to confirm its ACLs.
const aclPatience = 5 * time.Second

// awaitACLs ends the connection rather than deny: clients try again after the one, and give up after the
// other. Super users are served, so that they can recover a controller that has lost its voters.
func (c *conn) awaitACLs(a access) error {
	if err := checkACLsEnforced(&c.config.Access, c.partitions.View().State); err != nil {
		return err
	}
	if len(a.needs) == 0 || c.authorizer.canJudge(c.who.Principal) {
		return nil
	}
	select {
	case <-c.authorizer.ready:
		return nil
	case <-time.After(aclPatience):
		c.noisy.Warn().Err(errStaleACLs).Str("client", c.who.Host).Msg("closing a connection")
	case <-c.ctx.Done():
	}
	return errStaleACLs
}

// Allows reports whether a client may do something, and records nothing. The cluster's name is
// acl.ClusterName. Until a node has confirmed its ACLs, it allows only super users.
func (b *Broker) Allows(who auth.Identity, operation acl.Operation, kind acl.Kind, name string) bool {
	return b.authorizer == nil || b.authorizer.index.Load().Operations(who, kind, name).Has(operation)
}
