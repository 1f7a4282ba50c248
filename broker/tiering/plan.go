package tiering

import (
	"time"

	"millrace/broker/config"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication"
)

// firstPending is the first offset that has yet to be uploaded.
func firstPending(status replication.Status) batch.Offset {
	return max(status.Remote.End(), status.Start)
}

// due returns the segments that should be uploaded now, oldest first. The first may begin below firstPending, since
// replicas roll their segments in different places.
func due(segments []log.Extent, status replication.Status, settings config.Topic, now int64) (found []log.Extent) {
	if !settings.Tiering.Enabled || settings.Tiering.CopyDisabled {
		return nil
	}
	var after int64
	for _, s := range segments {
		after += s.Size
	}
	lagMillis, lagBytes := settings.CopyLag()
	localMillis, _ := settings.LocalRetention()
	for i, s := range segments {
		after -= s.Size
		if s.End.Offset <= firstPending(status) || s.Size == 0 {
			continue
		}
		age := now - date(s, settings)
		ready := lagMillis == 0 || lagMillis > 0 && age >= lagMillis || lagBytes >= 0 && after >= lagBytes
		if i == len(segments)-1 { // a quiet partition would never roll, and so never keep to its local retention
			ready = localMillis >= 0 && now-s.LastAppend > localMillis && age > localMillis
		}
		if !ready || s.End.Offset > status.Stable || s.Hidden(settings.DeliveryDelayMillis, now) {
			break
		}
		found = append(found, s)
	}
	return found
}

// date is the time from which a segment ages, as in Log.Expired.
func date(s log.Extent, settings config.Topic) int64 {
	if settings.DeliveryDelayMillis > 0 || settings.DeadLetters {
		return s.LastAppend + settings.DeliveryDelayMillis
	}
	return s.Date()
}

// maxYieldTime bounds how long busy processors can slow a task's uploads down.
const maxYieldTime = 10 * time.Second

// whileAhead returns a function that says whether a task's uploads may give way to other work. That ends once the producers
// have filled another segment, so it cannot make uploads fall further and further behind.
func whileAhead(tail func() log.Extent, now func() time.Time) func() bool {
	active, until := tail().Start, now().Add(maxYieldTime)
	return func() bool { return now().Before(until) && tail().Start == active }
}
