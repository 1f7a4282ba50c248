package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"millrace/broker/admin"
	"millrace/protocol"
)

// administer serves the private API behind "millrace cluster".
func (c *conn) administer() error {
	var request admin.Request
	if err := json.Unmarshal(c.request.Body(), &request); err != nil {
		return fmt.Errorf("%w: MillraceAdmin: %w", protocol.ErrMalformed, err)
	}
	ctx, cancel := context.WithTimeout(c.ctx, defaultTimeout)
	defer cancel()
	reply, err := c.serveAdmin(ctx, request)
	if err != nil && c.ctx.Err() != nil {
		return err // the client goes on with another node
	}
	if err != nil {
		reply.Error = err.Error()
	}
	body, err := json.Marshal(reply)
	if err == nil {
		err = c.socket.SetWriteDeadline(c.idleDeadline())
	}
	if err != nil {
		return err
	}
	return protocol.WriteBody(c.socket, c.request.CorrelationID, body)
}

func (b *Broker) serveAdmin(ctx context.Context, request admin.Request) (reply admin.Reply, err error) {
	switch {
	case request.Status:
		reply.Status = b.status(ctx)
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
	default:
		err = errors.New("the broker does not know this request; use the millrace of its own release")
	}
	return reply, err
}
