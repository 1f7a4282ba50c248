package broker

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol"
)

const (
	// copiesPerByte is how often a string or a member's metadata is in memory beside its frame: decoded, in a
	// record or an error's message, in the batch or the reply, and in the buffer that this outgrew.
	copiesPerByte = 4
	// minWorkLimit keeps a small queued.max.request.bytes from refusing requests of an ordinary size.
	minWorkLimit = 64 << 20
)

// workBytes is the memory that a request takes from its decoding to its reply.
func workBytes(key kmsg.Key, c protocol.Contents) int64 {
	copied := int64(c.StringBytes)
	if key != kmsg.Produce { // records are stored straight from the frame
		copied += int64(c.OpaqueBytes)
	}
	return int64(c.Entries)*entryBytes + copied*copiesPerByte
}

// requestLimits bound a single request, once its frame has been read.
type requestLimits struct {
	entries   int
	workBytes int64
}

func (l requestLimits) check(c protocol.Contents, workBytes int64) error {
	switch {
	case c.Entries > l.entries:
		return protocol.Errorf(kerr.InvalidRequest, "the request has too many entries; request.max.entries is %d", l.entries)
	case workBytes > l.workBytes:
		return protocol.Errorf(kerr.InvalidRequest,
			"the request needs %d bytes of memory; queued.max.request.bytes allows one request %d", workBytes, l.workBytes)
	}
	return nil
}

// refuseLarge answers a request that is past a limit, without decoding all of it.
func (c *conn) refuseLarge(why error) error {
	c.turn.End()
	if err := c.storeGathered(); err != nil { // their replies come first
		return err
	}
	c.leases.work.Remove().Release() // if the request has been decoded
	if err := c.reserve(c.memory.work, workBytes(c.request.Key, protocol.RefusalContents), &c.leases.work); err != nil {
		return err
	}
	c.reportRefusal(why)
	response, err := c.request.Refusal(codeOf(why), why.Error())
	if err != nil {
		return err
	}
	if response == nil {
		return fmt.Errorf("%w: %w", errUnacknowledged, why)
	}
	correlationID := c.request.CorrelationID
	return c.inOrder(false, func() error { return c.write(correlationID, response) })
}

// reportRefusal names the limit in the server output, since many replies have no room for a message.
func (c *conn) reportRefusal(why error) {
	c.noisy.Warn().Err(why).Str("api", apiName(c.request.Key)).Stringer("client", c.socket.RemoteAddr()).Msg("refusing a request")
}
