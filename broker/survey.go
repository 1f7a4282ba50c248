package broker

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/console"
	"millrace/replication"
)

// cacheBudget is how long one survey may look into the page cache. What it has not reached is unknown.
const cacheBudget = 250 * time.Millisecond

// surveyNode describes this node to a console, which has checked its user's rights.
func (b *Broker) surveyNode(asked console.Survey) console.Findings {
	found := console.Findings{Topics: map[string]console.Usage{}, Replicas: map[int32]console.Replica{}}
	view, until := b.partitions.View(), time.Now().Add(cacheBudget)
	describe := func(r *replication.Replica) console.Replica {
		return surveyReplica(r, asked.Cache && time.Now().Before(until))
	}
	for _, name := range asked.Topics {
		t := view.Topic(name)
		for _, number := range asked.Partitions {
			if r, err := t.Replica(number); err == nil {
				found.Replicas[number] = describe(r)
			}
		}
		if asked.Partitions != nil {
			break
		}
		var sum console.Usage
		for _, r := range t.Replicas() {
			if r != nil {
				sum.Add(describe(r).Usage)
			}
		}
		found.Topics[name] = sum
	}
	if asked.Disks {
		found.Disks = b.disks()
	}
	if asked.Traffic {
		found.Traffic = b.traffic()
	}
	return found
}

func surveyReplica(r *replication.Replica, cache bool) console.Replica {
	report := r.Report()
	s := console.Replica{Usage: console.Usage{Bytes: report.Bytes, Cached: console.Unknown}, Start: int64(report.Start), End: int64(report.HighWatermark)}
	if report.Bytes == 0 {
		s.Cached = 0
	} else if cache && !r.Disk().Stalled {
		if cached, err := r.Resident(); err == nil {
			s.Cached = min(cached, s.Bytes)
		}
	}
	if !report.Leads {
		return s
	}
	s.Records, s.Behind = s.End-s.Start, map[int32]int64{}
	for _, f := range report.Followers {
		if f.Member.Witness {
			continue
		}
		lag := int64(max(report.End-max(f.End, report.Start), 0))
		s.Behind[int32(f.Member.Node)], s.Lag = lag, max(s.Lag, lag)
	}
	return s
}

func (b *Broker) disks() (disks []console.Disk) {
	for _, dir := range b.node.Directories() {
		d := console.Disk{Path: dir.Path, Lost: dir.Lost != nil, Stalled: dir.Stall.Stalled, Unsynced: dir.UnsyncedBytes}
		if dir.Usage != nil {
			d.Free, d.Total = dir.Usage.Free, dir.Usage.Total
		} else if !d.Stalled {
			d.Lost = true
		}
		disks = append(disks, d)
	}
	return disks
}

func (b *Broker) traffic() *console.Traffic {
	requests := b.monitor.requests
	if requests == nil {
		return nil
	}
	produce := requests.Totals(meterSlot(kmsg.Produce))
	sendfile, copied := requests.Fetched()
	t := &console.Traffic{Millis: time.Since(b.began).Milliseconds(), Produced: produce.Bytes, Fetched: sendfile + copied, Latency: produce.Buckets}
	for _, a := range b.apis {
		t.Requests += requests.Totals(meterSlot(a.key)).Requests
	}
	return t
}
