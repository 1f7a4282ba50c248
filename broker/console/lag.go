package console

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// progress is how far a group has come in a partition in which it has committed.
type progress struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed int64  `json:"committed"`
	End       int64  `json:"end"` // Unknown without a leader, as Lag then is
	Lag       int64  `json:"lag"`
	Member    string `json:"member"`
}

// groupsPerFetch keeps an OffsetFetch within its frame, even with names of the greatest length.
const groupsPerFetch = 50

// progressOf gives each group's partitions in order. It leaves out a group whose offsets it cannot get.
func (s *server) progressOf(ctx context.Context, groups []groupRow) (map[string][]progress, []string) {
	all, warnings := s.committedBy(ctx, groups)
	leaders, topics := map[place]int32{}, map[string]bool{}
	for _, offsets := range all {
		for _, p := range offsets {
			leaders[place{p.Topic, p.Partition}], topics[p.Topic] = noLeader, true
		}
	}
	if len(topics) == 0 {
		return all, warnings
	}
	l, err := s.layoutOf(ctx, slices.Collect(maps.Keys(topics)))
	if err != nil {
		return all, append(warnings, err.Error())
	}
	for _, t := range l.topics {
		for _, p := range t.Partitions {
			if at := (place{*t.Topic, p.Partition}); leaders[at] == noLeader {
				leaders[at] = p.Leader
			}
		}
	}
	ends, more := s.offsetsAt(ctx, leaders, latest, readUncommitted)
	for _, offsets := range all {
		for i, p := range offsets {
			if end, known := ends[place{p.Topic, p.Partition}]; known {
				offsets[i].End, offsets[i].Lag = end, max(end-p.Committed, 0)
			}
		}
	}
	return all, append(warnings, more...)
}

func (s *server) committedBy(ctx context.Context, groups []groupRow) (map[string][]progress, []string) {
	nodes, shares := byCoordinator(groups)
	answers, warnings := fromEach(ctx, nodes, func(ctx context.Context, node int32) (all []kmsg.OffsetFetchResponseGroup, _ error) {
		for chunk := range slices.Chunk(shares[node], groupsPerFetch) {
			request := kmsg.NewPtrOffsetFetchRequest()
			for _, g := range chunk {
				request.Groups = append(request.Groups, kmsg.OffsetFetchRequestGroup{Group: g.Name, MemberEpoch: -1})
			}
			response, err := ask[*kmsg.OffsetFetchResponse](ctx, s, node, request)
			if err != nil {
				return nil, err
			}
			all = append(all, response.Groups...)
		}
		return all, nil
	})
	all := map[string][]progress{}
	for _, g := range slices.Concat(slices.Collect(maps.Values(answers))...) {
		if g.ErrorCode != 0 {
			continue
		}
		var offsets []progress
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 && p.Offset >= 0 {
					offsets = append(offsets, progress{Topic: t.Topic, Partition: p.Partition, Committed: p.Offset, End: Unknown, Lag: Unknown})
				}
			}
		}
		slices.SortFunc(offsets, func(a, b progress) int {
			return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
		})
		all[g.Group] = offsets
	}
	return all, warnings
}
