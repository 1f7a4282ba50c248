package tiering

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"millrace/broker/metadata"
	"millrace/internal/objstore"
	"millrace/internal/vfs"
)

const (
	claimsDir = "/claims/"
	// A node renews its claim after renewRounds and at least minRenewAge, so that an old copy finds one that it lacks even
	// while the original is stopped.
	renewRounds = 10
	minRenewAge = time.Minute
	// Another cluster has answerRounds, and answerTime for its requests, to answer a claim.
	answerRounds = 3
	answerTime   = 2 * time.Second
	// claimMemory outlasts any write that has failed and may yet land. Until then a deleted claim stays in the metadata.
	claimMemory = time.Hour
)

// errDeletionHeld is no failure of the store. If it lasts, Faults has the reason.
var errDeletionHeld = errors.New("deletion waits until no other cluster claims the objects")

// claims is the store, with a Delete that refuses while another cluster uses the same objects. That is a copy of this
// cluster's data directories, which has its id, its root and its manifests.
//
// A node commits a claim with a random name in the metadata, and then writes it to the store, before its first upload. So a
// claim in the store that the metadata lacks is of another history. A node that finds one answers with a new claim of
// its own, which the other history must lack. A node deletes nothing until its first claim has had time for an answer.
//
// A stopped original gives no answer. So a claim also counts as foreign once its node runs in another location, until a node
// that has not moved confirms that this cluster is the original.
type claims struct {
	objstore.Store
	service  *Service
	location string

	// These belong to maintain.
	pending  *metadata.RemoteClaim // is perhaps committed, and perhaps written
	current  metadata.RemoteClaim
	answered bool // a claim has been made since the foreign ones appeared

	mu struct {
		sync.Mutex
		deleteFrom time.Time // zero until the node has a claim
		foreign    []string
		reported   []string // the foreign ones, but for those whose confirmation may still come
	}
}

// locationOf differs between a data directory and a copy of it, unless that is a snapshot of its disk at the same path on a
// machine with the same name and id.
func locationOf(dataDir string) (string, error) {
	file, fileErr := vfs.FileID(dataDir)
	host, hostErr := os.Hostname()
	machine, _ := os.ReadFile("/etc/machine-id") // many containers and systems have none
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", host, machine, dataDir, file))), errors.Join(fileErr, hostErr)
}

// owesConfirmation reports whether another node has moved, and waits for a claim of this one.
func (c *claims) owesConfirmation() bool {
	return slices.ContainsFunc(c.service.cluster.State().RemoteClaims, func(claim metadata.RemoteClaim) bool {
		return slices.Contains(claim.ConfirmBy, c.location)
	})
}

// maintain gives the node a claim, and looks for foreign ones. It fails if the node may not upload.
func (c *claims) maintain(ctx context.Context) error {
	listed, foreign, err := c.list(ctx)
	if err != nil {
		return err
	}
	c.answered = c.answered && foreign
	missing := !slices.Contains(listed, c.current.Name)
	old := time.Since(time.UnixMilli(c.current.Made)) > max(renewRounds*c.service.settings.TaskInterval, minRenewAge)
	outdated := old || c.service.cluster.State().NewLocationFollows(c.current.Name)
	if missing || outdated || foreign && !c.answered || c.owesConfirmation() {
		isNew := c.pending == nil // a copy may know an older one
		err = c.renew(ctx, listed)
		if err != nil && missing {
			return err
		}
		c.answered = c.answered || foreign && isNew && err == nil
	}
	if missing {
		c.holdDeletion()
	}
	state := c.service.cluster.State()
	if _, known := state.RemoteClaim(c.current.Name); !known { // so it may also lack that the node has moved
		return nil
	}
	superseded := slices.DeleteFunc(listed, func(name string) bool {
		claim, known := state.RemoteClaim(strings.TrimSuffix(name, vfs.TempSuffix))
		return !known || !c.owns(state, claim) || claim.Name == c.current.Name || claim.Moved != 0 || c.pending != nil
	})
	if len(superseded) > 0 {
		for i := range superseded {
			superseded[i] = state.RemoteRoot + claimsDir + superseded[i]
		}
		c.service.report(deletion, c.Store.Delete(ctx, superseded))
	}
	return nil
}

// owns reports whether it is for this node to clear a claim away.
func (c *claims) owns(state *metadata.State, claim metadata.RemoteClaim) bool {
	_, isMember := state.Nodes[claim.Node]
	return !isMember || claim.Node == c.service.cluster.Self.Member.Node
}

func (c *claims) renew(ctx context.Context, listed []string) error {
	cluster, node := c.service.cluster, c.service.cluster.Self.Member.Node
	if c.pending == nil {
		c.pending = &metadata.RemoteClaim{
			Name: fmt.Sprintf("node-%d-%s", node, strings.ToLower(rand.Text())), Node: node, Location: c.location,
			Made: time.Now().UnixMilli(), IntervalMillis: c.service.settings.TaskInterval.Milliseconds(),
		}
	}
	state, change := cluster.State(), metadata.ChangeRemote{Claim: c.pending}
	for _, claim := range forgettable(state.RemoteClaims, listed, c.location, time.Now()) {
		if c.owns(state, claim) {
			change.DropClaims = append(change.DropClaims, claim.Name)
		}
	}
	if err := cluster.Controller.Propose(ctx, metadata.Command{ChangeRemote: &change}); err != nil {
		return fmt.Errorf("commit a claim on the cluster's objects: %w", err)
	}
	if err := objstore.PutBytes(ctx, c.Store, state.RemoteRoot+claimsDir+c.pending.Name, []byte(state.ClusterID+"\n")); err != nil {
		return err
	}
	c.current, c.pending = *c.pending, nil
	return nil
}

// forgettable are the old claims that have left the store. The first from the node's location is not among them, since
// it lets the node confirm the move of another that has been down for long.
func forgettable(claims []metadata.RemoteClaim, listed []string, location string, now time.Time) (old []metadata.RemoteClaim) {
	first := slices.IndexFunc(claims, func(claim metadata.RemoteClaim) bool { return claim.Location == location })
	for i, claim := range claims {
		exists := slices.ContainsFunc(listed, func(name string) bool { return strings.HasPrefix(name, claim.Name) })
		if i != first && !exists && now.Sub(time.UnixMilli(claim.Made)) > claimMemory {
			old = append(old, claim)
		}
	}
	return old
}

// list returns the claims in the store, and whether any is foreign.
func (c *claims) list(ctx context.Context) (listed []string, anyForeign bool, err error) {
	state := c.service.cluster.State()
	dir := state.RemoteRoot + claimsDir
	for name, err := range c.List(ctx, dir) {
		if err != nil {
			return nil, false, err
		}
		listed = append(listed, strings.TrimPrefix(name, dir))
	}
	foreign, reported := c.foreignAmong(state, listed)
	if len(foreign) > 0 { // or this node's metadata is behind
		if state, err = c.service.cluster.CurrentState(ctx); err != nil {
			return nil, false, fmt.Errorf("check the claims on the cluster's objects: %w", err)
		}
		foreign, reported = c.foreignAmong(state, listed)
	}
	if len(foreign) > 0 {
		c.holdDeletion()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(reported) > 0 && len(c.mu.reported) == 0 {
		c.service.cluster.Logger.Error().Strs("claims", reported).
			Msg("this cluster has been copied or moved, and another may need its objects in remote storage; deleting nothing there")
	}
	c.mu.foreign, c.mu.reported = foreign, reported
	return listed, len(foreign) > 0, nil
}

func (c *claims) foreignAmong(state *metadata.State, listed []string) (foreign, reported []string) {
	answerWithin := answerRounds*c.service.settings.TaskInterval + answerTime
	for _, name := range listed {
		claim, known := state.RemoteClaim(strings.TrimSuffix(name, vfs.TempSuffix))
		if known && claim.Moved == 0 {
			continue
		}
		foreign = append(foreign, state.RemoteRoot+claimsDir+name)
		if len(claim.ConfirmBy) == 0 || time.Since(time.UnixMilli(claim.Moved)).Abs() > answerWithin { // a clock may have been set back
			reported = append(reported, state.RemoteRoot+claimsDir+name)
		}
	}
	return foreign, reported
}

// holdDeletion allows for the longest interval among the claims, since a copy may be run with a shorter one than its original.
func (c *claims) holdDeletion() {
	interval := c.service.settings.TaskInterval
	for _, claim := range c.service.cluster.State().RemoteClaims {
		interval = max(interval, time.Duration(claim.IntervalMillis)*time.Millisecond)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mu.deleteFrom = time.Now().Add(answerRounds*interval + answerTime)
}

// mayDelete goes by the last look at the store.
func (c *claims) mayDelete() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.mu.foreign) == 0 && !c.mu.deleteFrom.IsZero() && time.Now().After(c.mu.deleteFrom)
}

// Delete looks at the claims after the caller has chosen the names, so whoever wrote one of those objects is seen.
func (c *claims) Delete(ctx context.Context, names []string) error {
	if !c.mayDelete() {
		return errDeletionHeld
	}
	_, foreign, err := c.list(ctx)
	switch {
	case err != nil:
		return err
	case foreign:
		return errDeletionHeld
	}
	return c.Store.Delete(ctx, names)
}

// faults is for Service.Faults.
func (c *claims) faults() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.mu.reported) == 0 {
		return nil
	}
	return []string{"deletes nothing from remote storage, since this cluster has been copied or moved, " +
		"and another may need the same objects: see that only one will ever run again, and then delete " + strings.Join(c.mu.reported, " and ")}
}
