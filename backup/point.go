package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"millrace/broker/admin"
	"millrace/broker/metadata"
	"millrace/replication"
)

// cut is where each partition's copy is to end.
type cut struct {
	state    *metadata.State
	raw      json.RawMessage
	holdings map[string]replication.Holdings
	whole    bool // no transaction is committed in one partition and not in another
}

// topics puts the groups' offsets first.
func (c cut) topics() (offsets, others []*metadata.Topic) {
	for name, t := range c.state.Topics {
		if name == metadata.OffsetsTopic {
			offsets = append(offsets, t)
		} else if name != transactionsTopic {
			others = append(others, t)
		}
	}
	return offsets, others
}

func groupsOf(topics []*metadata.Topic) (groups []string) {
	for _, t := range topics {
		for i := range int32(len(t.Partitions)) {
			groups = append(groups, t.Group(i))
		}
	}
	return groups
}

func (c cut) lacks() error {
	offsets, others := c.topics()
	for _, t := range append(offsets, others...) {
		for i := range int32(len(t.Partitions)) {
			if c.holdings[t.Group(i)].Term == 0 {
				return fmt.Errorf("cannot copy %s-%d: %w", t.Name, i, errNoLeader)
			}
		}
	}
	return nil
}

func (r *run) awaitCut(ctx context.Context) (cut, error) {
	for began, pause := time.Now(), retryPause; ; pause = min(2*pause, patience/10) {
		// The rough one first, so that no commit is held up while a partition has no leader.
		c, err := r.roughCut()
		if err != nil {
			return c, err
		}
		if err = c.lacks(); err == nil {
			c, err = r.refine(c)
		}
		if err == nil || time.Since(began) > patience {
			return c, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return c, ctx.Err()
		}
	}
}

// roughCut ends each partition before its first open transaction. It reads the groups' offsets
// first, so that none points past its records.
func (r *run) roughCut() (c cut, err error) {
	if c.state, c.raw, err = r.metadata(); err != nil {
		return c, err
	}
	c.holdings = map[string]replication.Holdings{}
	offsets, others := c.topics()
	for _, topics := range [][]*metadata.Topic{offsets, others} {
		holdings, err := r.survey(groupsOf(topics)...)
		if err != nil {
			return c, err
		}
		maps.Copy(c.holdings, holdings)
	}
	for group, h := range c.holdings {
		h.End = h.Stable
		c.holdings[group] = h
	}
	return c, nil
}

// refine leaves the cut as it is if a broker is too old to do better.
func (r *run) refine(rough cut) (cut, error) {
	reply, err := r.cluster.Ask(admin.Request{Cut: true})
	if err == nil && reply.Metadata == nil || err != nil && strings.Contains(err.Error(), "does not know this request") {
		return rough, nil
	}
	c := cut{raw: reply.Metadata, holdings: reply.Holdings, whole: true}
	if err == nil {
		err = json.Unmarshal(c.raw, &c.state)
	}
	if err == nil {
		err = c.lacks()
	}
	return c, err
}
