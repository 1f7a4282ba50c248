package topicadmin

import (
	"context"
	"errors"
	"time"

	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/replication"
)

const (
	// LeaderPoll is the shortest time between two looks for a leader.
	LeaderPoll = 2 * time.Millisecond
	// inSyncTimeout is how long a new topic waits, once it has leaders, for its other replicas and its witnesses.
	inSyncTimeout = time.Second
)

// AwaitLeaders waits until a topic's partitions from a number on have leaders, as far as the nodes
// that are up allow.
func (a *Admin) AwaitLeaders(ctx context.Context, id metadata.TopicID, from int) error {
	var led time.Time
	for {
		began := time.Now()
		leaderless, incomplete, err := a.checkLeaders(a.cluster.View().TopicByID(id), from)
		if leaderless || led.IsZero() {
			led = time.Now()
		}
		if err != nil || !leaderless && (!incomplete || time.Since(led) > inSyncTimeout || ctx.Err() != nil) {
			return err
		}
		if ctx.Err() != nil {
			return replication.ErrTimeout
		}
		time.Sleep(LeaderPoll + 10*time.Since(began)) // checking a wide topic must not hold up its elections
	}
}

// checkLeaders reports whether a partition lacks a leader that it could have, or else a replica or witness that is up.
func (a *Admin) checkLeaders(t *partition.Topic, from int) (leaderless, incomplete bool, err error) {
	for i := from; t != nil && i < len(t.Local); i++ {
		replicas, up := t.Partitions[i].Replicas, 0
		if _, _, err := t.Leader(int32(i), -1); err != nil && !errors.Is(err, replication.ErrNotLeader) && len(replicas) == 1 {
			return false, false, err
		}
		for _, m := range replicas {
			if a.cluster.IsUp(m.Node) {
				up++
			}
		}
		_, announced := a.cluster.Node.Mesh().Leader(t.Local[i].Group)
		if !announced.Serving && up > len(replicas)/2 {
			return true, true, nil
		}
		incomplete = incomplete || announced.Serving && (len(announced.InSync) < up || t.Partitions[i].WitnessJoining)
	}
	return false, incomplete, nil
}
