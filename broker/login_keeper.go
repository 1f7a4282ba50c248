package broker

import (
	"context"
	"slices"
	"sync"
	"time"

	"millrace/broker/authn"
	"millrace/broker/config"
	"millrace/broker/metadata"
)

// loginCheckInterval is how soon a node notices an expiry, or a change to a trust store or a file of keys.
const loginCheckInterval = time.Second

// loginKeeper ends the connections whose password, token or certificate is no longer accepted.
type loginKeeper struct {
	authn.Logins
	users *authn.Users
	gates []*authn.Gate // of the ports on which clients can log in
	mu    struct {
		sync.Mutex
		checked map[string]metadata.User
	}
}

// add must come before run.
func (k *loginKeeper) add(gate *authn.Gate) {
	if gate.Protocol != config.Plaintext {
		k.gates = append(k.gates, gate)
	}
}

func (k *loginKeeper) takesSASL() bool {
	return slices.ContainsFunc(k.gates, func(g *authn.Gate) bool { return g.Protocol.HasSASL() })
}

// run returns when ctx ends, or at once if no port has logins.
func (k *loginKeeper) run(ctx context.Context) {
	if len(k.gates) == 0 {
		return
	}
	var loops sync.WaitGroup
	loops.Go(func() { repeat(ctx, loginCheckInterval, func() { k.EndRevoked(time.Now()) }) })
	for _, gate := range k.gates { // each has a loop of its own, since an issuer may be slow to answer
		loops.Go(func() { repeat(ctx, loginCheckInterval, func() { gate.Refresh(ctx) }) })
	}
	loops.Wait()
}

func repeat(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-ctx.Done():
			return
		}
	}
}

// follow returns once the latest changes to the users are in force on every connection.
func (k *loginKeeper) follow(latest func() map[string]metadata.User) {
	k.mu.Lock()
	defer k.mu.Unlock()
	users := latest()
	if !authn.SameUsers(users, k.mu.checked) {
		k.mu.checked = users
		k.EndRevoked(time.Now())
	}
}
