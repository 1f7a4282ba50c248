package partition

import (
	"context"
	"time"

	"millrace/replication"
)

// singleReplicaTimeout bounds the wait on a slow disk. After it a request is answered from the high watermark as it is.
const singleReplicaTimeout = 2 * time.Second

// AwaitSingleReplicaWrites waits until those of the replicas that have no other voter have committed what they hold now.
// Such a replica answers acks=1 before its sync has moved the high watermark, whereas on Kafka a client that has been
// answered can count on finding its records below it.
func AwaitSingleReplicaWrites(ctx context.Context, replicas ...*replication.Replica) {
	var tails []replication.Receipt
	for _, r := range replicas {
		if status := r.Status(); status.End == status.HighWatermark || !r.Alone() {
			continue
		}
		if tail, err := r.Acknowledged(); err == nil {
			tails = append(tails, tail)
		}
	}
	if tails == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, singleReplicaTimeout)
	defer cancel()
	for _, tail := range tails {
		_ = tail.Wait(ctx) // the request reports what is wrong with a replica
	}
}
