package records

import (
	"context"
	"fmt"

	"millrace/broker/admin"
	"millrace/broker/console/client"
)

// lookUp is run for a whole key, which the partition's leader finds in its key index.
func (sc *scan) lookUp(ctx context.Context, more func() bool) error {
	request := admin.Find{Topic: sc.place.Topic, Key: sc.browse.key, Backward: sc.browse.backward(), MaxBytes: fetchBytes}
	left := admin.Search{Partition: sc.place.Number, From: sc.reached, To: sc.end}
	if request.Backward {
		left.From, left.To = sc.start, sc.reached
	}
	for !left.Done() && more() {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("%s took too long to search: %w", sc.place, err)
		}
		request.Partitions, request.MaxRecords = []admin.Search{left}, sc.browse.limit+1-len(sc.found)
		matches, err := sc.find(ctx, request)
		if err != nil {
			return err
		}
		records, err := matches.Records(request)
		if err != nil {
			return fmt.Errorf("%s: %w", sc.place, err)
		}
		for _, r := range records[:min(len(records), request.MaxRecords)] { // one more than a page shows where the page ends
			sc.found = append(sc.found, sc.browse.show(ctx, r))
		}
		switch left = matches.Left; {
		case request.Backward && left.Done():
			sc.reached = sc.start
		case request.Backward:
			sc.reached = left.To
		case left.Done():
			sc.reached = sc.end
		default:
			sc.reached = left.From
		}
	}
	return nil
}

func (sc *scan) find(ctx context.Context, request admin.Find) (admin.Matches, error) {
	reply, err := sc.client.Find(ctx, sc.leader, request)
	if err == nil {
		err = client.KafkaError(reply.Code, &reply.Error, sc.place.String())
	}
	if err != nil {
		return admin.Matches{}, err
	}
	matches := reply.Found.Partitions[0]
	return matches, client.KafkaError(matches.Code, &matches.Error, sc.place.String())
}
