package monitor

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/console"
	"millrace/broker/console/stats"
	"millrace/broker/partition"
	"millrace/replication"
)

// cacheBudget is how long one request may spend on finding out what the page cache holds. What it has not reached is unknown.
const cacheBudget = 250 * time.Millisecond

// nodeStats describes this node to a console, which has checked its user's rights.
func (m *Monitor) nodeStats(asked stats.Query) stats.Node {
	found := stats.Node{Topics: map[string]stats.Usage{}, Leads: map[string]int{}, Replicas: map[int32]stats.Replica{}}
	view, until := m.cluster.View(), time.Now().Add(cacheBudget)
	for _, name := range asked.Topics {
		t := view.Topic(name)
		statsOf := func(r *replication.Replica) stats.Replica {
			s := replicaStats(r, asked.Cache && time.Now().Before(until))
			if t.Tiered {
				s.Remote = remoteUsage(r.Status())
			}
			return s
		}
		for _, number := range asked.Partitions {
			if r, err := t.Replica(number); err == nil {
				found.Replicas[number] = statsOf(r)
			}
		}
		if asked.Partitions != nil {
			break
		}
		var sum stats.Usage
		if t != nil && t.Tiered { // also on a node that leads none of it, so that a missing leader shows as unknown
			sum.Remote = new(stats.RemoteUsage)
		}
		for _, r := range t.Replicas() {
			if r == nil {
				continue
			}
			replica := statsOf(r)
			sum.Add(replica.Usage)
			if replica.Leads {
				found.Leads[name]++
			}
		}
		found.Topics[name] = sum
	}
	if asked.Disks {
		found.Disks = m.disks()
	}
	if asked.Traffic {
		found.Traffic = m.traffic()
	}
	if asked.TopicTraffic {
		found.TopicTraffic = m.topicTraffic(view, asked.Topics)
	}
	if asked.ReplyErrors {
		found.ReplyErrors = m.errorCounts()
	}
	return found
}

func (m *Monitor) reading(counts map[string]uint64) stats.Reading {
	return stats.Reading{Millis: time.Since(m.Began).Milliseconds(), Counts: counts}
}

func (m *Monitor) topicTraffic(view *partition.View, topics []string) map[string]stats.Reading {
	all := map[string]stats.Reading{}
	for _, name := range topics {
		if t := view.Topic(name); t != nil {
			all[name] = m.reading(map[string]uint64{
				"bytesIn": t.Traffic.BytesIn.Load(), "recordsIn": t.Traffic.RecordsIn.Load(), "bytesOut": t.Traffic.BytesOut.Load(),
			})
		}
	}
	return all
}

func (m *Monitor) errorCounts() *stats.Reading {
	if m.Server.Meter == nil {
		return nil
	}
	counts := map[string]uint64{}
	for failure, count := range m.Server.Meter.Failures() {
		counts[failure.API.Name()+" "+errorName(failure.Code)] = count
	}
	return new(m.reading(counts))
}

func (h consoleHost) TopicTotals() (all []console.TopicTotals) {
	for t := range h.cluster.View().Topics() {
		if !slices.ContainsFunc(t.Local, func(p partition.Partition) bool { return p.Replica != nil || p.Err != nil }) {
			continue
		}
		totals := console.TopicTotals{
			Name: t.Name, BytesIn: t.Traffic.BytesIn.Load(), RecordsIn: t.Traffic.RecordsIn.Load(), BytesOut: t.Traffic.BytesOut.Load(),
		}
		for _, p := range t.Local {
			if p.Err != nil {
				totals.Size = stats.Unknown
				break
			}
			if p.Replica != nil {
				totals.Size += p.Replica.Report().Bytes
			}
		}
		all = append(all, totals)
	}
	return all
}

func remoteUsage(status replication.Status) *stats.RemoteUsage {
	if status.Err != nil {
		return new(stats.RemoteUsage)
	}
	return &stats.RemoteUsage{Bytes: status.Remote.Bytes(), Leaders: 1}
}

func replicaStats(r *replication.Replica, cache bool) stats.Replica {
	report := r.Report()
	s := stats.Replica{Start: int64(report.Start), End: int64(report.HighWatermark)}
	s.Bytes, s.Cached = report.Bytes, stats.Unknown
	if report.Bytes == 0 {
		s.Cached = 0
	} else if cache && !r.Disk().Stalled {
		if cached, err := r.Log().Resident(); err == nil {
			s.Cached = min(cached, s.Bytes)
		}
	}
	if !report.Leads {
		return s
	}
	s.Leads, s.Records, s.Behind = true, s.End-s.Start, map[int32]int64{}
	for _, f := range report.Followers {
		if f.Member.Witness {
			continue
		}
		lag := int64(max(report.End-max(f.End, report.Start), 0))
		if f.End < 0 && lag > 0 {
			lag = stats.Unknown
		}
		s.Behind[int32(f.Member.Node)], s.Lag = lag, stats.WorseLag(s.Lag, lag)
	}
	return s
}

func (m *Monitor) disks() (disks []stats.Disk) {
	for _, dir := range m.cluster.Node.Directories() {
		d := stats.Disk{Path: dir.Path, Lost: dir.Lost != nil, Stalled: dir.Stall.Stalled, Unsynced: dir.UnsyncedBytes}
		if dir.Usage != nil {
			d.Free, d.Total = dir.Usage.Free, dir.Usage.Total
		} else if !d.Stalled {
			d.Lost = true
		}
		disks = append(disks, d)
	}
	return disks
}

func (m *Monitor) traffic() *stats.Traffic {
	requests := m.Server.Meter
	if requests == nil {
		return nil
	}
	produce := m.Server.Totals(kmsg.Produce)
	sendfile, copied := requests.Fetched()
	t := &stats.Traffic{
		Millis: time.Since(m.Began).Milliseconds(), Produced: produce.Bytes, Fetched: sendfile + copied, Latency: produce.Buckets,
	}
	for _, a := range m.Server.APIs() {
		t.Requests += m.Server.Totals(a.Key).Requests
	}
	return t
}
