// Package session keeps fetch sessions, with which a consumer names its partitions once and then
// sends and receives only what changes. It has no I/O or clock. A Cache is safe for concurrent use.
package session

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/auth"
)

const (
	// evictAfter is how long a session must lie unused before a new one may take its slot.
	evictAfter = 2 * time.Minute
	// maxPartitions bounds the memory of all sessions together, to about 40 MB and the topics' names.
	maxPartitions = 500_000
	// maxTopicLength is that of the longest legal name. A request may carry far longer ones, which
	// no session keeps.
	maxTopicLength = 249

	openingEpoch = 0
	noSession    = -1
)

// Key names a partition as the request did: by topic name or by topic id.
type Key struct {
	Topic     string
	TopicID   [16]byte
	Partition int32
}

// Partition is what a consumer wants from one partition.
type Partition struct {
	Key
	Offset           int64
	MaxBytes         int32
	LeaderEpoch      int32
	LastFetchedEpoch int32

	served bool    // the last reply had records for it
	sent   Offsets // in the last reply
}

// Offsets are the offsets that a reply gives for a partition. All are -1 with an error.
type Offsets struct {
	HighWatermark, Start int64
}

var noneSent = Offsets{-1, -1}

// Owner is the client that may use a session.
type Owner struct {
	who        auth.Identity // with the address, since ACLs go by that too
	connection uint64        // 0 for a client that has logged in, whose sessions outlast a connection
}

// OwnerOf identifies a client. An anonymous one is identified by its connection's id, since nothing else tells them apart.
func OwnerOf(who auth.Identity, connection uint64) Owner {
	if who.Principal != auth.Anonymous {
		connection = 0
	}
	return Owner{who, connection}
}

// Cache holds a broker's sessions.
type Cache struct {
	slots int
	mu    struct {
		sync.Mutex
		sessions     map[int32]*state
		byConnection map[uint64]map[int32]struct{} // the ids of the sessions that end with a connection
		partitions   int
	}
}

type state struct {
	owner      Owner
	epoch      int32 // of the next request
	byID       bool
	lastUsed   time.Time
	partitions []Partition
}

// NewCache holds up to slots sessions. A consumer that gets none sends full requests.
func NewCache(slots int) *Cache {
	c := &Cache{slots: slots}
	c.mu.sessions, c.mu.byConnection = map[int32]*state{}, map[uint64]map[int32]struct{}{}
	return c
}

// Fetch is one request, with all the partitions that it stands for.
type Fetch struct {
	ID         int32 // 0 without a session
	Partitions []Partition

	incremental bool
	epoch       int32
}

// Begin resolves a request against its session. To anyone but its owner a session does not exist, since
// it would name the owner's topics.
func (c *Cache) Begin(request *kmsg.FetchRequest, owner Owner, now time.Time) (Fetch, *kerr.Error) {
	byID := request.Version >= 13
	if request.Version < 7 {
		return Fetch{Partitions: merge(nil, request)}, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.mu.sessions[request.SessionID]
	owned := s != nil && s.owner == owner
	if request.SessionEpoch == openingEpoch || request.SessionEpoch == noSession {
		if owned {
			c.dropLocked(request.SessionID)
		}
		f := Fetch{Partitions: merge(nil, request), epoch: 1}
		if request.SessionEpoch == openingEpoch && !hasOverlongName(request) {
			f.ID = c.addLocked(&state{owner, f.epoch, byID, now, slices.Clone(f.Partitions)})
		}
		return f, nil
	}
	switch {
	case !owned:
		return Fetch{}, kerr.FetchSessionIDNotFound
	case s.epoch != request.SessionEpoch:
		return Fetch{}, kerr.InvalidFetchSessionEpoch
	case s.byID != byID:
		return Fetch{}, kerr.FetchSessionTopicIDError
	}
	c.mu.partitions -= len(s.partitions)
	s.partitions, s.epoch, s.lastUsed = merge(s.partitions, request), s.epoch%math.MaxInt32+1, now
	c.mu.partitions += len(s.partitions)
	if c.mu.partitions > maxPartitions || hasOverlongName(request) {
		c.dropLocked(request.SessionID)
		return Fetch{}, kerr.FetchSessionIDNotFound
	}
	return Fetch{request.SessionID, slices.Clone(s.partitions), true, s.epoch}, nil
}

func hasOverlongName(request *kmsg.FetchRequest) bool {
	return slices.ContainsFunc(request.Topics, func(t kmsg.FetchRequestTopic) bool { return len(t.Topic) > maxTopicLength })
}

// merge applies a request's additions, changes and removals to partitions, in place.
func merge(partitions []Partition, request *kmsg.FetchRequest) []Partition {
	if len(request.Topics) == 0 && len(request.ForgottenTopics) == 0 {
		return partitions
	}
	positions := make(map[Key]int, len(partitions))
	for i, p := range partitions {
		positions[p.Key] = i
	}
	for _, topic := range request.Topics {
		for _, asked := range topic.Partitions {
			key := Key{topic.Topic, topic.TopicID, asked.Partition}
			i, known := positions[key]
			if !known {
				i, positions[key] = len(partitions), len(partitions)
				partitions = append(partitions, Partition{Key: key, sent: noneSent})
			}
			p := &partitions[i]
			p.Offset, p.MaxBytes = asked.FetchOffset, asked.PartitionMaxBytes
			p.LeaderEpoch, p.LastFetchedEpoch = asked.CurrentLeaderEpoch, asked.LastFetchedEpoch
		}
	}
	for _, topic := range request.ForgottenTopics {
		for _, number := range topic.Partitions {
			delete(positions, Key{topic.Topic, topic.TopicID, number})
		}
	}
	if len(positions) == len(partitions) {
		return partitions
	}
	// A new slice, since the room of forgotten partitions would escape maxPartitions.
	kept := make([]Partition, 0, len(positions))
	for _, p := range partitions {
		if _, ok := positions[p.Key]; ok {
			kept = append(kept, p)
		}
	}
	return kept
}

func (c *Cache) addLocked(s *state) (id int32) {
	full := func() bool { return len(c.mu.sessions) >= c.slots || c.mu.partitions+len(s.partitions) > maxPartitions }
	if full() {
		for id, old := range c.mu.sessions {
			if s.lastUsed.Sub(old.lastUsed) > evictAfter {
				c.dropLocked(id)
			}
		}
	}
	if full() {
		return 0
	}
	for id == 0 || c.mu.sessions[id] != nil {
		id = rand.Int32()
	}
	c.mu.sessions[id] = s
	c.mu.partitions += len(s.partitions)
	if connection := s.owner.connection; connection != 0 {
		if c.mu.byConnection[connection] == nil {
			c.mu.byConnection[connection] = map[int32]struct{}{}
		}
		c.mu.byConnection[connection][id] = struct{}{}
	}
	return id
}

func (c *Cache) dropLocked(id int32) {
	if s := c.mu.sessions[id]; s != nil {
		c.mu.partitions -= len(s.partitions)
		delete(c.mu.sessions, id)
		delete(c.mu.byConnection[s.owner.connection], id)
	}
}

// Disconnect frees the slots of the sessions that only a connection could use. It must follow its last request.
func (c *Cache) Disconnect(connection uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id := range c.mu.byConnection[connection] {
		c.dropLocked(id)
	}
	delete(c.mu.byConnection, connection)
}

// Update records the answer for partition i, and reports whether the reply must carry it. Set urgent for
// anything besides records and offsets that the consumer must hear, such as an error.
func (f *Fetch) Update(i int, offsets Offsets, records, urgent bool) bool {
	p := &f.Partitions[i]
	changed := p.sent != offsets
	p.sent, p.served = offsets, records
	return !f.incremental || changed || records || urgent
}

// End stores what was sent. Partitions that were served go last, so that none starves under the
// reply's size limit.
func (c *Cache) End(f Fetch) {
	if f.ID == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.mu.sessions[f.ID]
	if s == nil || s.epoch != f.epoch || len(s.partitions) != len(f.Partitions) {
		return
	}
	s.partitions = s.partitions[:0]
	for _, last := range []bool{false, true} {
		for _, p := range f.Partitions {
			if (p.served && f.incremental) == last {
				s.partitions = append(s.partitions, p)
			}
		}
	}
}
