// Package cluster is this node's view of its cluster: the controller's metadata, which nodes are up, and who leads each
// partition. It keeps the local replicas in step with the metadata (reconcile.go), registers the node (register.go) and
// reports to the controller (report.go). Everything is safe for concurrent use.
package cluster

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker/config"
	"millrace/broker/datadir"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/peer"
	"millrace/replication"
	"millrace/replication/controller"
)

const (
	// RetryInterval paces new tries at what failed for lack of space, descriptors or a quorum.
	RetryInterval = 2 * time.Second
	// pollInterval paces the checks on something that is under way.
	pollInterval = 50 * time.Millisecond
	// quorumTimeout outlasts a change of the controller's leader.
	quorumTimeout = 5 * time.Second
	// freshTimeout bounds the wait for metadata that a request can do without.
	freshTimeout = time.Second
)

// ErrNoController says that the metadata cannot be changed or confirmed just now.
var ErrNoController = errors.New("the controller has no leader; 'millrace cluster status' says why")

// Controller is the Raft group that holds the metadata.
type Controller = controller.Controller[*metadata.State, metadata.Command]

// Access puts the security settings of the metadata into force.
type Access interface {
	Apply()     // ACLs, users and quotas
	ApplyACLs() // the ACLs alone
}

// Options configure New. A Cluster shows them as its own fields.
type Options struct {
	Context    context.Context // ends when the broker stops
	Config     *config.Broker
	Self       metadata.Node // as this node registers
	Dirs       *datadir.Set
	Node       *replication.Node
	Controller *Controller
	Logger     zerolog.Logger
	// SampledLogger is for lines that clients can cause at any rate.
	SampledLogger zerolog.Logger
}

// Cluster is the view of a node that has opened its metadata.
type Cluster struct {
	Options
	Partitions *partition.Set

	access          Access
	subscribers     []func()
	metadataChanged chan struct{}
	reconciled      chan struct{}

	leaseBegan    atomic.Pointer[time.Time] // see SettingsLease
	renewingLease chan struct{}             // a lock that can time out
}

// New returns a Cluster that takes other nodes' registrations. It opens no replica until Reconcile.
func New(o Options, access Access, peers *peer.Registry) *Cluster {
	c := &Cluster{
		Options: o, Partitions: partition.NewSet(o.Node, o.Self.Member, *o.Config, o.Logger),
		access: access, metadataChanged: make(chan struct{}, 1), reconciled: make(chan struct{}, 1),
		renewingLease: make(chan struct{}, 1),
	}
	registerMethod.Handle(peers, c.answerRegistration)
	return c
}

// ID is this node's.
func (c *Cluster) ID() metadata.NodeID { return c.Self.Member.Node }

// State is the metadata as this node has it, which may be behind the controller's leader.
func (c *Cluster) State() *metadata.State { return c.Controller.State() }

// View is the metadata that is in force, with this node's replicas. It follows State at each Reconcile.
func (c *Cluster) View() *partition.View { return c.Partitions.View() }

// ConfigAt is this node's settings, with the dynamic ones of a state.
func (c *Cluster) ConfigAt(state *metadata.State) config.Broker {
	return c.Config.WithDynamic(state.Settings[metadata.AllNodes], state.Settings[c.ID()])
}

// Barrier returns nil once State has every change that was committed before the call.
func (c *Cluster) Barrier(ctx context.Context) error {
	return c.Controller.Propose(ctx, metadata.Command{Barrier: true})
}

// CatchUp lets an admin request see what any node has done before it. If that fails, so will the request's own change.
func (c *Cluster) CatchUp(ctx context.Context) {
	if len(c.State().Nodes) > 1 {
		_ = c.Barrier(ctx)
	}
}

// FreshState tries briefly to catch up, for a request that must also work without the controller.
func (c *Cluster) FreshState(ctx context.Context) *metadata.State {
	if c.HasLeader(replication.ControllerGroup) {
		ctx, cancel := context.WithTimeout(ctx, freshTimeout)
		defer cancel()
		c.CatchUp(ctx)
	}
	return c.State()
}

// CurrentState catches up, or fails soon with ErrNoController.
func (c *Cluster) CurrentState(ctx context.Context) (*metadata.State, error) {
	voters := c.ControllerVoters()
	present := slices.DeleteFunc(slices.Clone(voters), func(m metadata.Member) bool { return !c.IsPresent(m) })
	if len(present) <= len(voters)/2 && !c.HasLeader(replication.ControllerGroup) {
		return nil, ErrNoController
	}
	ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
	defer cancel()
	err := c.Barrier(ctx)
	if errors.Is(err, replication.ErrTimeout) {
		err = ErrNoController
	}
	return c.State(), err
}

// ControllerVoters are those of the controller's Raft group, as this node knows them.
func (c *Cluster) ControllerVoters() []metadata.Member {
	return c.Controller.Replica().Report().Members.Voters
}

// ChangeTimeout outlasts an election, or a live node's deletion of a replica.
const ChangeTimeout = 3 * time.Second

// SleepBeforeRetry waits a moment, and reports whether there is time for another try.
func SleepBeforeRetry(ctx context.Context, deadline time.Time) bool {
	if time.Now().After(deadline) {
		return false
	}
	select {
	case <-time.After(pollInterval):
		return true
	case <-ctx.Done():
		return false
	}
}
