package broker

import (
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/metadata"
)

// producerIDBlock is how many ids one metadata write reserves. A restart skips the unused ones.
const producerIDBlock = 1000

type producerIDs struct {
	reserving sync.Mutex // taken before mu
	mu        sync.Mutex
	next, end int64
}

func (ids *producerIDs) take() (id int64, ok bool) {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	if ids.next == ids.end {
		return 0, false
	}
	ids.next++
	return ids.next - 1, true
}

func (ids *producerIDs) inStock() bool {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	return ids.next < ids.end
}

func (c *conn) initProducerID(request *kmsg.InitProducerIDRequest) error {
	response := request.ResponseKind().(*kmsg.InitProducerIDResponse)
	response.ProducerID, response.ProducerEpoch = -1, -1
	switch err := c.mayInitProducer(request.TransactionalID); {
	case err != nil:
		response.ErrorCode = codeOf(err)
	case request.TransactionalID != nil && *request.TransactionalID == "", (request.ProducerID == -1) != (request.ProducerEpoch == -1):
		response.ErrorCode = kerr.InvalidRequest.Code
	case request.TransactionalID != nil:
		c.stockProducerIDs() // an id that is already known needs none
		return c.transact(request)
	default:
		response.ErrorCode = kerr.CoordinatorLoadInProgress.Code // which every client retries
		for response.ErrorCode != 0 && c.stockProducerIDs() {
			if id, ok := c.producerIDs.take(); ok {
				response.ErrorCode, response.ProducerID, response.ProducerEpoch = 0, id, 0
			}
		}
	}
	return c.write(c.request.CorrelationID, response)
}

// stockProducerIDs reserves a block if none is left, and reports whether there are ids.
func (b *Broker) stockProducerIDs() bool {
	ctx, cancel := b.within(5000)
	defer cancel()
	ids := &b.producerIDs
	ids.reserving.Lock()
	defer ids.reserving.Unlock()
	for !ids.inStock() {
		block := metadata.ReserveProducerIDs{From: b.controller.State().NextProducerID, Count: producerIDBlock}
		switch err := b.controller.Propose(ctx, metadata.Command{ReserveProducerIDs: &block}); {
		case err == nil:
			ids.mu.Lock()
			ids.next, ids.end = block.From, block.From+block.Count
			ids.mu.Unlock()
		case !errors.Is(err, metadata.ErrStale):
			b.noisy.Warn().Err(err).Msg("cannot reserve producer ids")
			return false
		}
	}
	return true
}
