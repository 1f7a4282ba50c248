package groupcoord

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator"
	"millrace/broker/coordinator/machine"
	"millrace/broker/partition"
	"millrace/protocol/batch"
	"millrace/replication"
)

// CommitInTransaction stores a TxnOffsetCommit in a partition of __consumer_offsets, if verified still admits it.
func (g *Coordinator) CommitInTransaction(call machine.Call, request *kmsg.TxnOffsetCommitRequest, r *replication.Replica, number int32,
	verified partition.Verification,
) (kmsg.Response, error) {
	var err error
	header := batch.TransactionalHeader(request.ProducerID, request.ProducerEpoch)
	response, refusal := g.runtime.DoExclusive(number, time.Now(), func(m *stateMachine, token machine.Token, out *coordinator.Outbox) {
		if err = partition.CheckAppend(r, verified.LeaderEpoch, header, verified.Admit); err != nil {
			out.Reply(token, nil)
			return
		}
		call.Token, call.Now = token, time.Now()
		m.commitInTransaction(call, request, out)
	}).Wait()
	if refusal != nil {
		return nil, refusal
	}
	return response, err
}

func (m *stateMachine) commitInTransaction(call machine.Call, request *kmsg.TxnOffsetCommitRequest, out *coordinator.Outbox) {
	m.catchUp(out)
	result := m.Handle(call, request)
	if len(result.Records) > 0 {
		var records batch.Builder
		for _, r := range result.Records {
			records.Add(r.Key, r.Value)
		}
		out.Batch(records.FinishInTransaction(request.ProducerID, request.ProducerEpoch, call.Now.UnixMilli()))
	}
	out.Post(nil, result.Replies)
}

// WriteMarker writes a marker to a partition of __consumer_offsets, and returns what waits for its commit.
func (g *Coordinator) WriteMarker(r *replication.Replica, number int32, marker partition.Marker) (wait func() error) {
	g.Follow()
	var err error
	pending := g.runtime.DoExclusive(number, time.Now(), func(m *stateMachine, token machine.Token, out *coordinator.Outbox) {
		data, h := marker.Batch(marker.ProducerID, marker.ProducerEpoch, time.Now().UnixMilli(), false)
		if err = partition.CheckAppend(r, replication.AnyEpoch, h, marker.Admit); err == nil {
			m.EndTransaction(marker.ProducerID, marker.Commit)
			out.Batch(data, h)
		}
		out.Reply(token, nil)
	})
	return func() error {
		if _, refusal := pending.Wait(); refusal != nil {
			return replication.ErrNotLeader
		}
		return err
	}
}
