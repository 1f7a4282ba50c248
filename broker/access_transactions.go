package broker

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/group"
	"millrace/broker/txn"
)

// denyTransaction returns nil if the coordinator is to serve the request.
func (c *conn) denyTransaction(request kmsg.Request) kmsg.Response {
	var err error
	switch r := request.(type) {
	case *kmsg.AddPartitionsToTxnRequest:
		return c.denyPartitions(r)
	case *kmsg.AddOffsetsToTxnRequest:
		if err = c.require(txnWrite, r.TransactionalID); err == nil {
			err = c.require(groupRead, r.Group)
		}
	case *kmsg.EndTxnRequest:
		err = c.require(txnWrite, r.TransactionalID)
	}
	if err == nil {
		return nil
	}
	return txn.Refuse(request, nil, codeOf(err))
}

// withoutTopics is a view from which some topics are missing.
type withoutTopics struct {
	groupTopics
	missing map[string]bool
}

func (v withoutTopics) ByName(name string) (group.Topic, bool) {
	t, exists := v.groupTopics.ByName(name)
	return t, exists && !v.missing[name]
}

// denyPartitions adds none if one is denied. A denied topic is answered as a missing one but for its
// code, so that not even the reply's shape tells whether it exists.
func (c *conn) denyPartitions(request *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	err, denied := c.require(txnWrite, request.TransactionalID), map[string]bool{}
	for _, t := range request.Topics {
		if err != nil || len(t.Partitions) > 0 && !c.may(topicWrite, t.Topic) {
			denied[t.Topic] = true
		}
	}
	if err == nil && len(denied) == 0 {
		return nil
	}
	if err == nil {
		err = kerr.TopicAuthorizationFailed
	}
	response := txn.Refuse(request, withoutTopics{c.transactions.topics(), denied}, codeOf(err))
	for _, t := range response.(*kmsg.AddPartitionsToTxnResponse).Topics {
		for i := 0; denied[t.Topic] && i < len(t.Partitions); i++ {
			t.Partitions[i].ErrorCode = codeOf(err)
		}
	}
	return response
}

// screenTransactions takes out of a reply what its client may not see.
func (c *conn) screenTransactions(response kmsg.Response) {
	switch r := response.(type) {
	case *kmsg.ListTransactionsResponse:
		r.TransactionStates = slices.DeleteFunc(r.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
			return !c.holds(txnDescribe, t.TransactionalID)
		})
	case *kmsg.DescribeTransactionsResponse:
		for i := range r.TransactionStates {
			t := &r.TransactionStates[i]
			if err := c.require(txnDescribe, t.TransactionalID); err != nil {
				*t = kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: t.TransactionalID, ErrorCode: codeOf(err)}
			}
			// The answers for an id that is named twice share one list.
			t.Topics = slices.DeleteFunc(slices.Clone(t.Topics), func(topic kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
				return !c.holds(topicDescribe, topic.Topic)
			})
		}
	}
}

// mayInitProducer gives an idempotent producer its id if it may write to any topic at all.
func (c *conn) mayInitProducer(transactionalID *string) error {
	switch {
	case transactionalID != nil:
		return c.require(txnWrite, *transactionalID)
	case c.authorizer == nil || c.authorizer.index.Load().WritesSomeTopic(c.who):
		return nil
	}
	return c.require(clusterIdempotentWrite, acl.ClusterName)
}

// writeTxnMarkers serves an administrator who aborts a hanging transaction. Brokers use the peer port.
func (c *conn) writeTxnMarkers(request *kmsg.WriteTxnMarkersRequest, response *kmsg.WriteTxnMarkersResponse) {
	if !c.holds(clusterAlter, acl.ClusterName) && !c.may(clusterAction, acl.ClusterName) {
		response.Markers = denyMarkers(request.Markers)
		return
	}
	*response = *c.writeMarkers(c.ctx, request)
	for i, m := range response.Markers {
		for _, t := range m.Topics {
			for _, p := range t.Partitions {
				detail := fmt.Sprintf("end the transaction of producer %d in partition %d, committed=%t", m.ProducerID, p.Partition, request.Markers[i].Committed)
				c.changed(acl.Topic, t.Topic, detail, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
}

func denyMarkers(markers []kmsg.WriteTxnMarkersRequestMarker) (answers []kmsg.WriteTxnMarkersResponseMarker) {
	for _, m := range markers {
		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID}
		for _, t := range m.Topics {
			topic := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic}
			for _, number := range t.Partitions {
				topic.Partitions = append(topic.Partitions,
					kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: number, ErrorCode: kerr.ClusterAuthorizationFailed.Code})
			}
			answer.Topics = append(answer.Topics, topic)
		}
		answers = append(answers, answer)
	}
	return answers
}
