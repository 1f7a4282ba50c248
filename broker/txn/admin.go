package txn

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	described = kmsg.DescribeTransactionsResponseTransactionState
	listed    = kmsg.ListTransactionsResponseTransactionState
)

func answerDescribe(r *kmsg.DescribeTransactionsRequest, describe func(id string) described) kmsg.Response {
	response := new(kmsg.DescribeTransactionsResponse)
	for _, id := range r.TransactionalIDs {
		d := described{ErrorCode: kerr.InvalidRequest.Code}
		if id != "" {
			d = describe(id)
		}
		d.TransactionalID = id
		response.TransactionStates = append(response.TransactionStates, d)
	}
	return response
}

func (s *State) describe(id string) described {
	t := s.byID[id]
	if t == nil {
		return described{ErrorCode: kerr.TransactionalIDNotFound.Code}
	}
	partitions := t.partitions
	if t.ending != nil {
		partitions = slices.SortedFunc(maps.Keys(t.ending.pending), Partition.compare)
	}
	d := described{
		State: t.state.String(), TimeoutMillis: t.timeoutMillis, StartTimestamp: t.started, ProducerID: t.producerID, ProducerEpoch: t.epoch,
	}
	for topic, numbers := range byTopic(partitions) {
		d.Topics = append(d.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic, Partitions: numbers})
	}
	return d
}

// newListResponse is the part of the answer that depends on the request alone. The pattern may be nil.
func newListResponse(r *kmsg.ListTransactionsRequest) (response *kmsg.ListTransactionsResponse, pattern *regexp.Regexp) {
	response = new(kmsg.ListTransactionsResponse)
	if source := text(r.TransactionalIDPattern); source != "" {
		var err error
		if pattern, err = regexp.Compile(source); err != nil {
			response.ErrorCode = kerr.InvalidRegularExpression.Code
			return response, nil
		}
		pattern.Longest() // so that a match of the whole id is the one found
	}
	unknown := slices.Compact(slices.Sorted(slices.Values(r.StateFilters)))
	for state := empty; state <= kmsg.TransactionStatePrepareEpochFence; state++ {
		unknown = slices.DeleteFunc(unknown, func(name string) bool { return name == state.String() })
	}
	response.UnknownStateFilters = unknown
	return response, pattern
}

func (s *State) list(r *kmsg.ListTransactionsRequest) kmsg.Response {
	response, pattern := newListResponse(r)
	if response.ErrorCode != 0 {
		return response
	}
	candidates := s.byID
	if len(r.ProducerIDFilters) > 0 {
		candidates = map[string]*transaction{}
		for _, id := range r.ProducerIDFilters {
			if t := s.byProducer[id]; t != nil {
				candidates[t.id] = t
			}
		}
	}
	var wanted [completeAbort + 1]bool
	for state := range wanted {
		wanted[state] = len(r.StateFilters) == 0 || slices.Contains(r.StateFilters, kmsg.TransactionState(state).String())
	}
	for id, t := range candidates {
		young := r.Version >= 1 && r.DurationFilterMillis >= 0 && s.now-t.started <= r.DurationFilterMillis
		if wanted[t.state] && !young && (pattern == nil || pattern.FindString(id) == id) {
			response.TransactionStates = append(response.TransactionStates,
				listed{TransactionalID: id, ProducerID: t.producerID, TransactionState: t.state.String()})
		}
	}
	sortListed(response.TransactionStates)
	return response
}

func sortListed(all []listed) {
	slices.SortFunc(all, func(a, b listed) int { return cmp.Compare(a.TransactionalID, b.TransactionalID) })
}
