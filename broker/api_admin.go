package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"millrace/broker/acl"
	"millrace/broker/admin"
	"millrace/protocol"
)

// administer serves the private API behind "millrace cluster".
func (c *conn) administer() error {
	contents, err := c.request.MeasureJSON()
	if err != nil {
		return err
	}
	cost := workBytes(admin.Key, contents)
	if why := c.limits.check(contents, cost); why != nil {
		c.reportRefusal(why)
		return c.writeAdmin(admin.Reply{Error: why.Error(), Code: codeOf(why)})
	}
	if err := c.reserve(c.memory.work, cost, &c.leases.work); err != nil {
		return err
	}
	var request admin.Request
	if err := json.Unmarshal(c.request.Body(), &request); err != nil {
		return fmt.Errorf("%w: MillraceAdmin: %w", protocol.ErrMalformed, err)
	}
	ctx, cancel := context.WithTimeout(c.ctx, defaultTimeout)
	defer cancel()
	reply, err := c.guardAdmin(ctx, request)
	if err != nil && c.ctx.Err() != nil {
		return err // the client goes on with another node
	}
	if err != nil {
		reply.Error, reply.Code = err.Error(), codeOf(err)
	}
	for i := 0; reply.Status != nil && i < len(reply.Status.Nodes); i++ {
		n := &reply.Status.Nodes[i]
		n.Address = c.address(c.controller.State(), n.ID)
	}
	return c.writeAdmin(reply)
}

func (c *conn) writeAdmin(reply admin.Reply) error {
	body, err := json.Marshal(reply)
	if err == nil {
		err = c.socket.SetWriteDeadline(c.idleDeadline())
	}
	if err != nil {
		return err
	}
	defer c.backlog(2 * int64(len(body)))()
	c.writing.begin()
	defer c.writing.end()
	return protocol.WriteBody(c.socket, c.request.CorrelationID, body)
}

// adminOperation is one kind of private request.
type adminOperation struct {
	asked bool
	need  need
}

// adminOperations has an entry for each kind of request, in their order.
func adminOperations(r admin.Request) []adminOperation {
	return []adminOperation{
		{r.Status, clusterDescribe},
		{r.Rebalance != nil, clusterAlter},
		{r.Drain != nil, clusterAlter},
		{r.Undrain != nil, clusterAlter},
		{r.Remove != nil, clusterAlter},
		{r.Survey, clusterDescribe},
		{r.Recover != nil, clusterAlter},
		{r.Metadata, clusterAction}, // it holds the users' credentials, as Kafka's metadata log does
		{r.Holdings != nil, clusterAction},
		{r.Cut, clusterAction},
	}
}

var errUnknownAdmin = errors.New("the broker does not know this request; use the millrace of its own release")

// guardAdmin serves nothing that adminOperations lacks.
func (c *conn) guardAdmin(ctx context.Context, request admin.Request) (admin.Reply, error) {
	asked := slices.DeleteFunc(adminOperations(request), func(o adminOperation) bool { return !o.asked })
	if len(asked) != 1 {
		return admin.Reply{}, errUnknownAdmin
	}
	if err := c.require(asked[0].need, acl.ClusterName); err != nil {
		return admin.Reply{}, fmt.Errorf("%s is not allowed: %w", c.who.Principal, err)
	}
	reply, err := c.serveAdmin(ctx, request)
	if asked[0].need == clusterAlter && (request.Rebalance == nil || !request.Rebalance.DryRun) || request.Metadata || request.Cut {
		detail, _ := json.Marshal(request) // it has just been read from JSON
		c.changed(acl.Cluster, acl.ClusterName, string(detail), err)
	}
	return reply, err
}

func (b *Broker) serveAdmin(ctx context.Context, request admin.Request) (reply admin.Reply, err error) {
	switch {
	case request.Status:
		reply.Status = b.status(ctx)
		if !request.FewReplicas {
			reply.Status.Partitions = slices.DeleteFunc(reply.Status.Partitions, admin.Partition.OnlyFewReplicas)
		}
	case request.Rebalance != nil:
		reply.Moves, err = b.rebalance(ctx, *request.Rebalance)
	case request.Drain != nil:
		reply, err = b.drain(ctx, *request.Drain)
	case request.Undrain != nil:
		reply.Moves, err = b.undrain(ctx, *request.Undrain)
	case request.Remove != nil:
		reply, err = b.remove(ctx, *request.Remove)
	case request.Survey:
		reply.Recoveries, _, err = b.findStuck(ctx)
	case request.Recover != nil:
		reply.Recoveries, err = b.recoverGroups(ctx, request.Recover)
	case request.Metadata:
		reply.Metadata, err = b.exportMetadata(ctx)
	case request.Holdings != nil:
		reply.Holdings = b.holdings(ctx, request.Holdings)
	case request.Cut:
		reply, err = b.cut(ctx)
	default:
		err = errUnknownAdmin
	}
	return reply, err
}
