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
	sync.Mutex
	next, end int64
}

func (c *conn) initProducerID(request *kmsg.InitProducerIDRequest, response *kmsg.InitProducerIDResponse) {
	response.ProducerID, response.ProducerEpoch = -1, -1
	switch {
	case request.TransactionalID != nil && *request.TransactionalID == "", (request.ProducerID == -1) != (request.ProducerEpoch == -1):
		response.ErrorCode = kerr.InvalidRequest.Code
	case request.TransactionalID != nil:
		response.ErrorCode = kerr.CoordinatorNotAvailable.Code
	default:
		id, err := c.newProducerID()
		if err != nil {
			c.noisy.Warn().Err(err).Msg("cannot reserve producer ids")
			response.ErrorCode = kerr.CoordinatorLoadInProgress.Code // which every client retries
			return
		}
		response.ProducerID, response.ProducerEpoch = id, 0
	}
}

func (b *Broker) newProducerID() (int64, error) {
	ctx, cancel := b.within(5000)
	defer cancel()
	ids := &b.producerIDs
	ids.Lock()
	defer ids.Unlock()
	for ids.next == ids.end {
		block := metadata.ReserveProducerIDs{From: b.controller.State().NextProducerID, Count: producerIDBlock}
		switch err := b.controller.Propose(ctx, metadata.Command{ReserveProducerIDs: &block}); {
		case err == nil:
			ids.next, ids.end = block.From, block.From+block.Count
		case !errors.Is(err, metadata.ErrStale):
			return 0, err
		}
	}
	ids.next++
	return ids.next - 1, nil
}
