package server

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/errcode"
	"millrace/protocol"
)

const (
	// copiesPerByte is how often a string or a member's metadata is in memory beside its frame: decoded, in a
	// record or an error's message, in the batch or the reply, and in the buffer that this outgrew.
	copiesPerByte = 4
	// MinWorkLimit keeps a small queued.max.request.bytes from refusing requests of an ordinary size.
	MinWorkLimit = 64 << 20
)

// workBytes is the memory that a request takes from its decoding to its reply.
func workBytes(key kmsg.Key, c protocol.Contents) int64 {
	copied := int64(c.StringBytes)
	if key != kmsg.Produce { // records are stored straight from the frame
		copied += int64(c.OpaqueBytes)
	}
	return int64(c.Entries)*EntryBytes + copied*copiesPerByte
}

// RequestLimits bound a single request, once its frame has been read.
type RequestLimits struct {
	Entries   int
	WorkBytes int64
}

// Check returns the error with which to refuse a request, or nil.
func (l RequestLimits) Check(key kmsg.Key, c protocol.Contents) error {
	switch needed := workBytes(key, c); {
	case c.Entries > l.Entries:
		return protocol.Errorf(kerr.InvalidRequest, "the request has too many entries; request.max.entries is %d", l.Entries)
	case needed > l.WorkBytes:
		return protocol.Errorf(kerr.InvalidRequest,
			"the request needs %d bytes of memory; queued.max.request.bytes allows one request %d", needed, l.WorkBytes)
	}
	return nil
}

// RefuseLarge answers a request that is past a limit, without decoding all of it.
func (c *Conn) RefuseLarge(why error) error {
	c.Permit.End()
	if err := c.FinishDeferred(); err != nil { // those replies come first
		return err
	}
	c.leases.work.Remove().Release() // if the request has been decoded
	if err := c.ReserveWork(protocol.RefusalContents); err != nil {
		return err
	}
	c.LogRefusal(why)
	response, err := c.Frame.Refusal(errcode.Of(why), why.Error())
	if err != nil {
		return err
	}
	if response == nil {
		return fmt.Errorf("%w: %w", ErrAcksZero, why)
	}
	responder := c.Responder()
	return c.ReplyInOrder(false, func() error { return responder.Send(response) })
}

// LogRefusal names the limit in the server output, since many replies have no room for a message.
func (c *Conn) LogRefusal(why error) {
	c.server.logger.Warn().Err(why).Str("api", c.API).Stringer("client", c.RemoteAddr()).Msg("refusing a request")
}
