package txns

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/errcode"
	"millrace/broker/server"
)

// InitProducerID gives an idempotent producer its id, and passes a transactional one to the coordinator.
func (h *Handler) InitProducerID(c *server.Conn, request *kmsg.InitProducerIDRequest) error {
	response := request.ResponseKind().(*kmsg.InitProducerIDResponse)
	response.ProducerID, response.ProducerEpoch = -1, -1
	switch err := authorizeInit(c, request.TransactionalID); {
	case err != nil:
		response.ErrorCode = errcode.Of(err)
	case request.TransactionalID != nil && *request.TransactionalID == "", (request.ProducerID == -1) != (request.ProducerEpoch == -1):
		response.ErrorCode = kerr.InvalidRequest.Code
	case request.TransactionalID != nil:
		h.Transactions.ReserveProducerIDs() // a failure may not matter: a known transactional id needs no new producer id
		return h.Serve(c, request)
	default:
		response.ErrorCode = kerr.CoordinatorLoadInProgress.Code // which every client retries
		if id, ok := h.Transactions.NewProducerID(); ok {
			response.ErrorCode, response.ProducerID, response.ProducerEpoch = 0, id, 0
		}
	}
	return c.Reply(response)
}
