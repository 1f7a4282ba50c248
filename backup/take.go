package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"millrace/broker/admin"
	"millrace/broker/metadata"
	"millrace/internal/vfs"
	"millrace/replication"
)

// transactionsTopic is left out, since no copy of it would match the partitions' own.
const transactionsTopic = "__transaction_state"

// Cluster is what is copied. Its methods may run concurrently.
type Cluster interface {
	Ask(admin.Request) (admin.Reply, error)
	Fetch(context.Context, admin.NodeID, *kmsg.FetchRequest) (*kmsg.FetchResponse, error)
}

// run is one Take.
type run struct {
	dir      string
	cluster  Cluster
	progress *Progress
	passed   atomic.Bool // a partition had to be copied past the cut, and no longer matches the others
	mu       struct {
		sync.Mutex
		copied  map[string]partition
		deleted map[metadata.TopicID]bool // while they were being copied
	}
}

// Take adds a generation to the backup in a directory, or begins one. It returns all the generations,
// the new one last.
func Take(ctx context.Context, dir string, cluster Cluster, progress *Progress) (Generations, error) {
	m := &Manifest{Format: format, Began: time.Now().UTC().Truncate(time.Second)}
	r := &run{dir: dir, cluster: cluster, progress: progress}
	r.mu.copied, r.mu.deleted = map[string]partition{}, map[metadata.TopicID]bool{}
	state, _, err := r.metadata()
	if err == nil {
		err = os.MkdirAll(dir, vfs.DirMode)
	}
	if err != nil {
		return nil, err
	}
	held, err := lock(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = held.Close() }()
	c, err := readCatalog(dir)
	if err != nil {
		return nil, err
	}
	if err := c.prepare(state.ClusterID); err != nil {
		return nil, err
	}
	if c.latest != nil {
		maps.Copy(r.mu.copied, c.latest.Partitions)
	}
	if err := r.copyAll(ctx, m); err != nil {
		return nil, err
	}
	if err := c.add(m); err != nil {
		return nil, err
	}
	return c.generations, nil
}

func (r *run) metadata() (state *metadata.State, raw json.RawMessage, err error) {
	reply, err := r.cluster.Ask(admin.Request{Metadata: true})
	if err != nil {
		return nil, nil, err
	}
	state = new(metadata.State)
	return state, reply.Metadata, json.Unmarshal(reply.Metadata, state)
}

// maxCuts bounds how often a run begins again because compaction has passed its cut.
const maxCuts = 5

// copyAll adds to its own copy until every partition ends at one cut.
func (r *run) copyAll(ctx context.Context, m *Manifest) error {
	var c cut
	for i := 0; i == 0 || r.passed.Load() && i < maxCuts; i++ {
		var err error
		if c, err = r.awaitCut(ctx); err != nil {
			return err
		}
		r.passed.Store(false)
		if err := r.copyTo(ctx, c); err != nil {
			return err
		}
	}
	m.Cluster, m.Metadata, m.Partitions = c.state.ClusterID, c.raw, map[string]partition{}
	for name, t := range c.state.Topics {
		if name == transactionsTopic || r.mu.deleted[t.ID] {
			m.Omitted = append(m.Omitted, name)
			continue
		}
		for i := range int32(len(t.Partitions)) {
			m.Partitions[t.Group(i)] = r.mu.copied[t.Group(i)]
		}
	}
	slices.Sort(m.Omitted)
	if r.passed.Load() {
		m.Caveat = "compaction kept passing the point at which it was to end, which a larger segment.bytes makes rarer"
	} else if !c.whole && c.state.Topics[transactionsTopic] != nil {
		m.Caveat = "a node was of a release that cannot pause transactions"
	}
	return nil
}

func (r *run) copyTo(ctx context.Context, at cut) error {
	offsets, others := at.topics()
	var copiers []*copier
	for _, t := range append(offsets, others...) {
		for i := range int32(len(t.Partitions)) {
			copiers = append(copiers, &copier{run: r, topic: t, number: i, cut: at.holdings[t.Group(i)]})
		}
	}
	r.progress.Done.Store(0)
	r.progress.Partitions.Store(int64(len(copiers)))
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(parallelPartitions)
	for _, c := range copiers {
		all.Go(func() error {
			group := c.topic.Group(c.number)
			r.mu.Lock()
			old := r.mu.copied[group]
			r.mu.Unlock()
			p, deleted, err := c.persist(ctx, old)
			if err != nil {
				return fmt.Errorf("cannot copy %s-%d: %w", c.topic.Name, c.number, err)
			}
			r.progress.Done.Add(1)
			r.mu.Lock()
			defer r.mu.Unlock()
			r.mu.copied[group], r.mu.deleted[c.topic.ID] = p, deleted || r.mu.deleted[c.topic.ID]
			return nil
		})
	}
	return all.Wait()
}

// survey has no entry for a group without a leader.
func (r *run) survey(groups ...string) (map[string]replication.Holdings, error) {
	if len(groups) == 0 {
		return nil, nil
	}
	reply, err := r.cluster.Ask(admin.Request{Holdings: groups})
	return reply.Holdings, err
}
