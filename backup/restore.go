package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"millrace/backup/repository"
	"millrace/broker/config"
	"millrace/broker/datadir"
	"millrace/broker/hold"
	"millrace/broker/metadata"
	replicas "millrace/broker/partition"
	"millrace/protocol/batch"
	"millrace/replication"
	"millrace/replication/bootstrap"
	"millrace/replication/offline"
)

// Backup is one generation, which no run or prune changes until Close.
type Backup struct {
	*Manifest
	Generation Generation
	All        Generations // of its repository
	repo       repository.Repository
	tiered     *tieredObjects // nil unless it refers to any
}

// Newest stands for the number of the newest generation.
const Newest = 0

// Open locks a backup and reads the manifest of a generation. With Newest it refuses an inconsistent generation, and
// never falls back on an older one: the operator must choose which loss is the lesser.
func Open(ctx context.Context, repo repository.Repository, number int64) (_ *Backup, err error) {
	if err := repo.Lock(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = repo.Unlock()
		}
	}()
	all, err := List(repo)
	if err != nil {
		return nil, err
	}
	g, err := all.choose(number)
	if err != nil {
		return nil, fmt.Errorf("%w; choose one with --generation, from 'millrace backup %s --list'", err, repo.Path(""))
	}
	m, err := readManifest(repo, g.file)
	if err != nil {
		return nil, err
	}
	tiered, err := openTiered(ctx, repo, m)
	if err != nil {
		return nil, err
	}
	return &Backup{Manifest: m, Generation: g, All: all, repo: repo, tiered: tiered}, nil
}

// Close unlocks the repository.
func (b *Backup) Close() (err error) {
	if b.tiered != nil {
		err = b.tiered.Close()
	}
	return errors.Join(err, b.repo.Unlock())
}

// Depth is how much Verify reads of the objects in remote storage.
type Depth int

const (
	// EveryByte downloads them.
	EveryByte Depth = iota
	// Indexes shows that each is there. Their records are checked whenever they are read.
	Indexes
)

// Verify reads every byte of the chunks. It returns what is wrong with each that is not sound, and with the first unsound
// object in remote storage of each partition.
func (b *Backup) Verify(depth Depth, progress *Progress) (faults []error) {
	groups := slices.Sorted(maps.Keys(b.Partitions))
	progress.Partitions.Store(int64(len(groups)))
	found := make([][]error, len(groups))
	var all errgroup.Group
	all.SetLimit(parallelPartitions)
	for i, group := range groups {
		all.Go(func() error {
			for one := range slices.Chunk(b.Partitions[group].Chunks, 1) {
				for _, err := range batches(b.repo, one, progress) {
					if err != nil {
						found[i] = append(found[i], err)
					}
				}
			}
			if m := b.Partitions[group].Remote; m != nil {
				if err := b.tiered.check(m, depth, progress); err != nil {
					found[i] = append(found[i], err)
				}
			}
			progress.Done.Add(1)
			return nil
		})
	}
	_ = all.Wait() // each partition keeps its own errors
	return slices.Concat(found...)
}

// Restore fills a directory that datadir.Fill has locked, and returns the new cluster's id. The state
// is the backup's own, with whatever settings the caller has changed. It downloads no object in remote storage: the
// new cluster inherits those.
func (b *Backup) Restore(d *datadir.Dir, old *metadata.State, progress *Progress) (cluster string, err error) {
	state, err := asNewCluster(d, old)
	if err != nil {
		return "", err
	}
	if b.tiered != nil {
		if err := b.tiered.adopt(state, old, b.Partitions); err != nil {
			return "", err
		}
	}
	return state.ClusterID, fill(d, state, progress, func(t *metadata.Topic, number int32) (offline.Import, error) {
		p, err := b.ownRecords(t, number, 0, progress)
		if p.Remote != nil {
			p.RemoteHeaders = b.tiered.ProducerHeaders(b.tiered.ctx, p.Remote)
		}
		p.Closing, p.Remote = replicas.AbortMarkers, p.Remote.Inherit(state.RemoteDir(t.ID, number))
		return p, err
	})
}

// Records gives a partition's offsets, epochs and batches. It is called concurrently.
type Records func(t *metadata.Topic, number int32) (offline.Import, error)

// Build is Restore for metadata and records from any source. It sets cleanup.hold on every topic.
func Build(d *datadir.Dir, state *metadata.State, progress *Progress, records Records) (cluster string, err error) {
	if state, err = asNewCluster(d, state); err != nil {
		return "", err
	}
	return state.ClusterID, fill(d, state, progress, records)
}

func memberOf(d *datadir.Dir) replication.Member {
	return replication.Member{Node: replication.NodeID(d.Node), Directory: d.Directory}
}

func asNewCluster(d *datadir.Dir, state *metadata.State) (*metadata.State, error) {
	return hold.Place(state).AsNewCluster(bootstrap.NewClusterID(), memberOf(d))
}

func fill(d *datadir.Dir, state *metadata.State, progress *Progress, records Records) (err error) {
	self := memberOf(d)
	im, err := offline.OpenImporter(d.Path, self, d.CacheEpoch)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, im.Close()) }()
	progress.Partitions.Store(int64(state.PartitionCount()))
	settings := config.Default().WithDynamic(state.Settings[metadata.AllNodes], state.Settings[self.Node])
	ends := &partitionEnds{ends: map[partitionID]batch.Offset{}}
	for _, shareState := range []bool{false, true} { // that of share groups is cut to the other topics, so it comes last
		var all errgroup.Group
		all.SetLimit(parallelPartitions)
		for _, t := range state.Topics {
			if shareState != (t.Name == metadata.ShareStateTopic) {
				continue
			}
			for i := range int32(len(t.Partitions)) {
				all.Go(func() error {
					if err := restorePartition(im, t, i, settings, records, ends); err != nil {
						return fmt.Errorf("cannot restore %s-%d: %w", t.Name, i, err)
					}
					progress.Done.Add(1)
					return nil
				})
			}
		}
		if err := all.Wait(); err != nil {
			return err
		}
	}
	data, err := json.Marshal(state)
	if err != nil {
		return err
	}
	return im.Controller(state.ClusterID, data)
}

func restorePartition(im *offline.Importer, t *metadata.Topic, number int32, settings config.Broker, records Records,
	ends *partitionEnds,
) error {
	p, err := records(t, number)
	if err != nil {
		return err
	}
	ends.set(t, number, p.End)
	if t.Name == metadata.ShareStateTopic {
		p = fitShareState(p, ends)
	}
	topic, err := settings.Topic.With(t.Settings)
	if err != nil {
		return err
	}
	p.Group, p.SegmentBytes, p.Machine = t.Group(number), topic.SegmentBytes, replicas.NewMachine(settings)
	return im.Partition(p)
}
