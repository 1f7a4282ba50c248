package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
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
	old      *Manifest
	mu       struct {
		sync.Mutex
		copied  map[string]partition
		deleted map[metadata.TopicID]bool // while they were being copied
	}
}

// Take brings the backup in a directory up to date, or begins one.
func Take(ctx context.Context, dir string, cluster Cluster, progress *Progress) (*Manifest, error) {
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
	if r.old, err = previous(dir, state.ClusterID); err != nil {
		return nil, err
	}
	if err = os.MkdirAll(filepath.Join(dir, piecesDir), vfs.DirMode); err == nil {
		err = r.old.sweep(dir)
	}
	if err == nil {
		err = r.copyAll(ctx, state, m)
	}
	if err != nil {
		return nil, err
	}
	return m, m.commit(dir)
}

func (r *run) metadata() (state *metadata.State, raw json.RawMessage, err error) {
	reply, err := r.cluster.Ask(admin.Request{Metadata: true})
	if err != nil {
		return nil, nil, err
	}
	state = new(metadata.State)
	return state, reply.Metadata, json.Unmarshal(reply.Metadata, state)
}

// copyAll looks at the other topics only once it has the groups' offsets, so that none points past its records.
func (r *run) copyAll(ctx context.Context, first *metadata.State, m *Manifest) error {
	r.progress.Partitions.Store(int64(first.PartitionCount()))
	offsets := first.Topics[metadata.OffsetsTopic]
	if offsets != nil {
		if err := r.copyTopics(ctx, offsets); err != nil {
			return err
		}
	}
	state, raw, err := r.metadata()
	if err != nil {
		return err
	}
	if now := state.Topics[metadata.OffsetsTopic]; now != nil && (offsets == nil || now.ID != offsets.ID || len(now.Partitions) != len(offsets.Partitions)) {
		return r.copyAll(ctx, state, m)
	}
	var topics []*metadata.Topic
	for name, t := range state.Topics {
		if name != metadata.OffsetsTopic && name != transactionsTopic {
			topics = append(topics, t)
		}
	}
	if err := r.copyTopics(ctx, topics...); err != nil {
		return err
	}
	m.Cluster, m.Metadata, m.Partitions = state.ClusterID, raw, map[string]partition{}
	for name, t := range state.Topics {
		if name == transactionsTopic || r.mu.deleted[t.ID] {
			m.Omitted = append(m.Omitted, name)
			continue
		}
		for i := range int32(len(t.Partitions)) {
			m.Partitions[t.Group(i)] = r.mu.copied[t.Group(i)]
		}
	}
	slices.Sort(m.Omitted)
	return nil
}

func (r *run) copyTopics(ctx context.Context, topics ...*metadata.Topic) error {
	var copiers []*copier
	var groups []string
	for _, t := range topics {
		for i := range int32(len(t.Partitions)) {
			copiers, groups = append(copiers, &copier{run: r, topic: t, number: i}), append(groups, t.Group(i))
		}
	}
	holdings, err := r.survey(groups...)
	if err != nil {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(parallelPartitions)
	for i, c := range copiers {
		all.Go(func() error {
			p, deleted, err := c.persist(ctx, r.old.Partitions[groups[i]], holdings[groups[i]])
			if err != nil {
				return fmt.Errorf("cannot copy %s-%d: %w", c.topic.Name, c.number, err)
			}
			r.progress.Done.Add(1)
			r.mu.Lock()
			defer r.mu.Unlock()
			r.mu.copied[groups[i]], r.mu.deleted[c.topic.ID] = p, deleted || r.mu.deleted[c.topic.ID]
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
