package txn

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
)

// Split divides a request among the partitions that hold its ids. ListTransactions goes to all. Each
// transaction of a broker's AddPartitionsToTxn is a part of its own, so that it can wait alone.
func Split(request kmsg.Request, partitions int32) (parts []machine.Part) {
	add := func(id string, part kmsg.Request) {
		parts = append(parts, machine.Part{Partition: machine.PartitionOf(id, partitions), Request: part})
	}
	switch r := request.(type) {
	case *kmsg.InitProducerIDRequest:
		add(text(r.TransactionalID), r)
	case *kmsg.AddOffsetsToTxnRequest:
		add(r.TransactionalID, r)
	case *kmsg.EndTxnRequest:
		add(r.TransactionalID, r)
	case *kmsg.AddPartitionsToTxnRequest:
		if r.Version < 4 {
			add(r.TransactionalID, r)
		}
		for i, a := range r.Transactions {
			add(a.TransactionalID, &kmsg.AddPartitionsToTxnRequest{Version: r.Version, Transactions: r.Transactions[i : i+1]})
		}
	case *kmsg.DescribeTransactionsRequest:
		byPartition := map[int32][]string{}
		for _, id := range r.TransactionalIDs {
			p := machine.PartitionOf(id, partitions)
			byPartition[p] = append(byPartition[p], id)
		}
		for _, p := range slices.Sorted(maps.Keys(byPartition)) {
			add(byPartition[p][0], &kmsg.DescribeTransactionsRequest{Version: r.Version, TransactionalIDs: byPartition[p]})
		}
	case *kmsg.ListTransactionsRequest:
		for p := range partitions {
			parts = append(parts, machine.Part{Partition: p, Request: r})
		}
	}
	return parts
}

// Merge joins the responses to a request's parts.
func Merge(request kmsg.Request, responses []kmsg.Response) (merged kmsg.Response) {
	switch r := request.(type) {
	case *kmsg.ListTransactionsRequest:
		merged = mergeLists(r, responses)
	case *kmsg.DescribeTransactionsRequest:
		byID := map[string]described{}
		for _, response := range responses {
			for _, d := range response.(*kmsg.DescribeTransactionsResponse).TransactionStates {
				byID[d.TransactionalID] = d
			}
		}
		merged = answerDescribe(r, func(id string) described { return byID[id] })
	default:
		if len(responses) == 1 {
			return responses[0]
		}
		all := new(kmsg.AddPartitionsToTxnResponse)
		for _, response := range responses {
			all.Transactions = append(all.Transactions, response.(*kmsg.AddPartitionsToTxnResponse).Transactions...)
		}
		merged = all
	}
	merged.SetVersion(request.GetVersion())
	return merged
}

func mergeLists(r *kmsg.ListTransactionsRequest, responses []kmsg.Response) kmsg.Response {
	all, _ := newListResponse(r)
	for _, response := range responses {
		part := response.(*kmsg.ListTransactionsResponse)
		if part.ErrorCode != 0 && part.ErrorCode != kerr.NotCoordinator.Code {
			return part // a list with ids missing must not look complete
		}
		all.TransactionStates = append(all.TransactionStates, part.TransactionStates...)
	}
	sortListed(all.TransactionStates)
	return all
}

// Refuse answers a request that no State can serve, such as with NOT_COORDINATOR, putting the code
// where the request's version has room for it.
func Refuse(request kmsg.Request, topics Topics, code int16) (response kmsg.Response) {
	switch r := request.(type) {
	case *kmsg.InitProducerIDRequest:
		response = initResponse(r, code, nil)
	case *kmsg.AddPartitionsToTxnRequest:
		response = answerAdd(r, topics, func(addition, []Partition) func(Partition) int16 {
			return func(Partition) int16 { return code }
		})
	case *kmsg.AddOffsetsToTxnRequest:
		response = &kmsg.AddOffsetsToTxnResponse{ErrorCode: code}
	case *kmsg.EndTxnRequest:
		response = endResponse(r, code, nil)
	case *kmsg.DescribeTransactionsRequest:
		response = answerDescribe(r, func(string) described { return described{ErrorCode: code} })
	case *kmsg.ListTransactionsRequest:
		response = &kmsg.ListTransactionsResponse{ErrorCode: code}
	default:
		panic(fmt.Sprintf("txn: cannot refuse a %T", request))
	}
	response.SetVersion(request.GetVersion())
	return response
}
