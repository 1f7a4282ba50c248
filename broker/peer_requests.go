package broker

import (
	"context"
	"encoding/json"
	"errors"

	"millrace/broker/metadata"
)

// peerRequest is what one broker asks of another. Exactly one field is set.
type peerRequest struct {
	Register *metadata.Node `json:"register,omitempty"`
}

type peerReply struct {
	Refusal string `json:"refusal,omitempty"` // of a registration, for good
}

// askPeer may ask this node too.
func (b *Broker) askPeer(ctx context.Context, node metadata.NodeID, request peerRequest) (reply peerReply, err error) {
	data, err := json.Marshal(request)
	if err == nil {
		data, err = b.node.Ask(ctx, node, data)
	}
	if err == nil {
		err = json.Unmarshal(data, &reply)
	}
	return reply, err
}

func (b *Broker) answerPeer(ctx context.Context, data []byte) ([]byte, error) {
	var request peerRequest
	if err := json.Unmarshal(data, &request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	select {
	case <-b.opened:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	reply, err := b.servePeer(ctx, request)
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}

func (b *Broker) servePeer(ctx context.Context, request peerRequest) (reply peerReply, err error) {
	if request.Register != nil {
		ctx, cancel := context.WithTimeout(ctx, registerTimeout)
		defer cancel()
		if err = b.register(ctx, *request.Register); errors.Is(err, metadata.ErrUnwelcome) {
			return peerReply{Refusal: err.Error()}, nil
		}
		return reply, err
	}
	return reply, errors.New("an unknown request")
}
