package client

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/quota"
)

// Quotas lists the quotas whose entities have the given parts, in order of precedence. It leaves out those that only
// Kafka can have.
func (cl *Client) Quotas(ctx context.Context, having quota.Entity) ([]quota.Change, error) {
	request := new(kmsg.DescribeClientQuotasRequest)
	for _, p := range having.Parts() {
		component := kmsg.DescribeClientQuotasRequestComponent{EntityType: p.Type, Match: p.Name}
		if p.Name == nil {
			component.MatchType = kmsg.QuotasMatchTypeDefault
		}
		request.Components = append(request.Components, component)
	}
	reply, err := request.RequestWith(ctx, cl)
	if err == nil {
		err = CodeError(reply.ErrorCode, reply.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("list the quotas: %w", err)
	}
	return quota.Described(reply), nil
}
