package operator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"millrace/broker/acl"
	"millrace/broker/admin"
	"millrace/broker/authz"
	"millrace/broker/errcode"
	"millrace/broker/registry/rest"
	"millrace/broker/server"
	"millrace/protocol"
)

// Serve answers a request, whose body and reply are JSON.
func (h *Handler) Serve(c *server.Conn) error {
	contents, err := c.Frame.MeasureJSON()
	if err != nil {
		return err
	}
	if why := h.Limits.Check(admin.Key, contents); why != nil {
		c.LogRefusal(why)
		return sendReply(c, admin.Reply{Error: why.Error(), Code: errcode.Of(why)})
	}
	if err := c.ReserveWork(contents); err != nil {
		return err
	}
	var request admin.Request
	text, batches := c.Frame.SplitJSON()
	if err := json.Unmarshal(text, &request); err != nil {
		return fmt.Errorf("%w: MillraceAdmin: %w", protocol.ErrMalformed, err)
	}
	request.Batches = batches
	if batches != nil && (request.Restore == nil || request.Restore.Append == nil) {
		return fmt.Errorf("%w: MillraceAdmin: bytes follow the JSON", protocol.ErrMalformed)
	}
	ctx, cancel := context.WithTimeout(c.Context(), server.DefaultTimeout)
	defer cancel()
	reply, err := h.authorizeAndRun(ctx, c, request)
	if err != nil && c.Context().Err() != nil {
		return err // the client goes on with another node
	}
	if err != nil {
		reply.Error, reply.Code = err.Error(), errcode.Of(err)
	}
	for i := 0; reply.Status != nil && i < len(reply.Status.Nodes); i++ {
		n := &reply.Status.Nodes[i]
		n.Address = h.Cluster.Address(c, h.Cluster.State(), n.ID)
	}
	return sendReply(c, reply)
}

func sendReply(c *server.Conn, reply admin.Reply) error {
	body, err := json.Marshal(reply)
	if err != nil {
		return err
	}
	return c.ReplyWithBody(body)
}

// operation is one kind of private request.
type operation struct {
	asked  bool
	action authz.Action
}

// operations has an entry for each kind of request, with the right that it needs.
func operations(r admin.Request) []operation {
	return []operation{
		{r.Status, authz.ClusterDescribe},
		{r.Find != nil, authz.TopicRead},
		{r.Schemas != nil, authz.TopicDescribe},
		{r.Schedule != "", authz.TopicDescribe},
		{r.Rebalance != nil, authz.ClusterAlter},
		{r.Drain != nil, authz.ClusterAlter},
		{r.Undrain != nil, authz.ClusterAlter},
		{r.Remove != nil, authz.ClusterAlter},
		{r.FindStuck, authz.ClusterDescribe},
		{r.Recover != nil, authz.ClusterAlter},
		{r.Metadata, authz.ClusterAction}, // it holds the users' credentials, as Kafka's metadata log does
		{r.Offsets != nil, authz.ClusterAction},
		{r.ConsistentPoint, authz.ClusterAction},
		{r.RemoteStorage != nil, authz.ClusterAction},
		{r.Sizes != "", authz.ClusterDescribe}, // as DescribeLogDirs
		{r.ShareCounts != nil, authz.GroupDescribe},
		{r.Mirrors != nil, authz.ClusterDescribe},
		{r.ChangeMirror != nil, authz.ClusterAlter}, // a mirror creates ACLs, as that right does
		{r.Restore != nil, authz.ClusterAlter},
	}
}

// ErrUnknown answers a request that asks for nothing known, or for several things.
var ErrUnknown = errors.New("the broker does not know this request; use the millrace of its own release")

// authorizeAndRun runs a request that asks for exactly one of the operations. It audits changes, and reads of the
// metadata, which holds credentials.
func (h *Handler) authorizeAndRun(ctx context.Context, c *server.Conn, request admin.Request) (admin.Reply, error) {
	asked := slices.DeleteFunc(operations(request), func(o operation) bool { return !o.asked })
	if len(asked) != 1 || c.FromConsole() && request.Find == nil {
		return admin.Reply{}, ErrUnknown
	}
	if request.Find != nil { // its right is on the topic
		found, err := h.find(c, *request.Find)
		return admin.Reply{Found: found}, err
	}
	if request.Schemas != nil { // its rights are on the subjects' topics
		reply, err := rest.ServeAdmin(ctx, h.Schemas, &c.Caller, *request.Schemas)
		return admin.Reply{Schemas: reply}, err
	}
	if request.ShareCounts != nil { // its rights are on the groups and topics
		return h.shareCounts(ctx, c, request.ShareCounts)
	}
	if request.Schedule != "" { // its right is on the topic
		if err := c.Require(asked[0].action, request.Schedule); err != nil {
			return admin.Reply{}, fmt.Errorf("%s is not allowed: %w", c.Who.Principal, err)
		}
		described, err := h.Scheduler.Describe(ctx, request.Schedule)
		return admin.Reply{Schedule: described}, err
	}
	if err := c.Require(asked[0].action, acl.ClusterName); err != nil {
		return admin.Reply{}, fmt.Errorf("%s is not allowed: %w", c.Who.Principal, err)
	}
	reply, err := h.run(ctx, request)
	changes := asked[0].action == authz.ClusterAlter && (request.Rebalance == nil || !request.Rebalance.DryRun)
	if change := request.ChangeMirror; change != nil {
		change.Login = nil // it must stay out of the audit log
		// A promotion is asked for again and again, until one try changes something.
		changes = change.Promote == nil || !change.Promote.DryRun && (change.Promote.Force || err == nil && reply.Promotion.Done)
	}
	if request.Restore != nil {
		changes = prepareAudit(request.Restore)
	}
	if changes || request.Metadata || request.ConsistentPoint {
		detail, _ := json.Marshal(request) // it has just been read from JSON
		c.AuditChange(acl.Cluster, acl.ClusterName, string(detail), err)
	}
	return reply, err
}

func (h *Handler) run(ctx context.Context, request admin.Request) (reply admin.Reply, err error) {
	switch {
	case request.Status:
		reply.Status = h.Inspector.Status(ctx, h.Cluster.FreshState(ctx))
		if !request.FewReplicas {
			reply.Status.Partitions = slices.DeleteFunc(reply.Status.Partitions, admin.Partition.OnlyFewReplicas)
		}
	case request.Rebalance != nil:
		reply.Moves, err = h.rebalance(ctx, *request.Rebalance)
	case request.Drain != nil:
		reply, err = h.drain(ctx, *request.Drain)
	case request.Undrain != nil:
		reply.Moves, err = h.undrain(ctx, *request.Undrain)
	case request.Remove != nil:
		reply, err = h.remove(ctx, *request.Remove)
	case request.FindStuck:
		reply.Recoveries, _, err = h.findStuck(ctx)
	case request.Recover != nil:
		reply.Recoveries, err = h.recoverGroups(ctx, request.Recover)
	case request.Metadata:
		reply.Metadata, err = h.exportMetadata(ctx)
	case request.Offsets != nil:
		reply.Offsets = h.LeaderOffsets(ctx, request.Offsets)
	case request.ConsistentPoint:
		reply, err = h.consistentPoint(ctx)
	case request.RemoteStorage != nil:
		reply.RemoteStorage, err = h.Tiering.Describe(ctx, *request.RemoteStorage)
	case request.Sizes != "":
		reply.Sizes, err = h.sizes(ctx, request.Sizes)
	case request.Mirrors != nil:
		reply.Mirrors, err = h.Mirrors.Status(ctx, h.Cluster.FreshState(ctx), *request.Mirrors)
	case request.ChangeMirror != nil:
		reply, err = h.changeMirror(ctx, request.ChangeMirror)
	case request.Restore != nil:
		reply, err = h.restore(ctx, request.Restore, request.Batches)
	default:
		err = ErrUnknown
	}
	return reply, err
}
