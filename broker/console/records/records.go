// Package records serves the console's calls that browse, search, tail and send records. It keeps no state: a page's
// place is in its cursor.
package records

import (
	"context"
	"encoding/hex"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"millrace/broker/console/client"
	"millrace/broker/console/stats"
	"millrace/broker/console/webapi"
)

const (
	// maxBrowsed is how many partitions are read together. A cursor has an offset for each.
	maxBrowsed = 256
	// searchTime is how long one call looks for a key. The page then shows how far it got, and calls again.
	searchTime    = 1500 * time.Millisecond
	parallelScans = 4
	// maxJumps is how many partitions get a notice of their own.
	maxJumps = 3
)

// API serves the calls about records.
type API struct{ client.Client }

// browse is a request for records.
type browse struct {
	topic     string
	partition int64  // Unknown for all
	from      string // newest, oldest, offset, time, after, before, or tail: the newest of the records after the cursor
	cursor    cursor // without offsets, unless from is after, before or tail
	key       []byte // a substring that a record's key must contain
	exact     bool   // key is the whole key instead, and the topic's key index finds it
	limit     int
	whole     bool // with headers, and longer keys and values
	decoder   *recordDecoder
}

func (b browse) backward() bool { return b.from == "newest" || b.from == "before" || b.from == "tail" }

// byTime reports whether a partition that has no offset in the cursor is placed by the time of the seek.
func (b browse) byTime() bool {
	unplaced := b.cursor.offsets == nil || slices.Contains(b.cursor.offsets, stats.Unknown)
	return unplaced && (b.cursor.seek.from == "time" || b.cursor.seek.from == "newest" && (b.from == "after" || b.from == "tail"))
}

func parseBrowse(r *http.Request) (b browse, err error) {
	query := r.URL.Query()
	b = browse{topic: query.Get("topic"), from: query.Get("from"), key: []byte(query.Get("key"))}
	b.whole = query.Has("whole")
	if b.partition, err = webapi.Number(r, "partition", stats.Unknown, math.MaxInt32); err != nil {
		return b, err
	}
	limit, err := webapi.Number(r, "limit", webapi.PageSize, webapi.PageSize)
	if err != nil {
		return b, err
	}
	b.limit = max(int(limit), 1)
	if b.whole {
		b.limit = 1
		if b.partition == stats.Unknown {
			return b, webapi.Failf(http.StatusBadRequest, "a whole record needs a partition")
		}
	}
	b.cursor.seek = seek{b.from, time.Now().UnixMilli()}
	switch b.from {
	case "newest", "oldest":
	case "offset", "time":
		b.cursor.seek.at, err = webapi.Number(r, b.from, stats.Unknown, math.MaxInt64)
		if err == nil && b.cursor.seek.at == stats.Unknown {
			err = webapi.Failf(http.StatusBadRequest, "give the %s to start from", b.from)
		}
	case "after", "before", "tail":
		b.cursor, err = parseCursor(query.Get("cursor"))
	default:
		err = webapi.Failf(http.StatusBadRequest, "from is %q, and must be newest, oldest, offset, time, after, before or tail", b.from)
	}
	return b, err
}

// recordsReply covers a range of each partition, from Before up to After.
type recordsReply struct {
	Records   []record `json:"records"` // oldest first
	Before    string   `json:"before"`
	After     string   `json:"after"`
	Older     int64    `json:"older"`    // how many offsets lie below the range; for a tail, between the cursor and the range
	Newer     int64    `json:"newer"`    // how many lie above it
	Searched  int64    `json:"searched"` // the offsets in the range
	Omitted   int      `json:"omitted"`  // partitions beyond maxBrowsed
	Indexed   bool     `json:"indexed"`  // the topic has a key index, so a search is for the whole key unless it has match=part
	Foreign   bool     `json:"foreign"`  // with schemas=any, more would be decoded
	Warnings  []string `json:"warnings"`
	Unread    int      `json:"unread"`    // partitions that could not be read
	Recreated bool     `json:"recreated"` // the cursor was of an earlier topic of this name
	Jumps     []string `json:"jumps"`     // why the range does not begin where it was asked to
}

// Read reads a page of records.
func (a API) Read(ctx context.Context, r *http.Request) (reply recordsReply, err error) {
	b, err := parseBrowse(r)
	if err != nil {
		return reply, err
	}
	reply.Indexed = a.HasKeyIndex(b.topic)
	b.exact = reply.Indexed && len(b.key) > 0 && r.URL.Query().Get("match") != "part"
	b.decoder = a.newRecordDecoder(r.URL.Query().Get("schemas") == "any")
	scans, err := a.plan(ctx, &b, &reply)
	if err != nil {
		return reply, err
	}
	until := time.Now().Add(searchTime)
	var all errgroup.Group
	all.SetLimit(parallelScans)
	for _, sc := range scans {
		all.Go(func() error {
			switch {
			case sc.err != nil:
			case b.from == "tail":
				sc.err = sc.runTail(ctx, until)
			default:
				sc.err = sc.run(ctx, until)
			}
			return nil
		})
	}
	_ = all.Wait() // each scan keeps its own error
	var failed []error
	for _, sc := range scans {
		if sc.err != nil {
			failed = append(failed, sc.err)
		}
	}
	if len(failed) == len(scans) || len(failed) > 0 && webapi.StatusOf(failed[0]) == http.StatusForbidden {
		return reply, failed[0]
	}
	if len(failed) > 0 {
		reply.Warnings = append(reply.Warnings, fmt.Sprintf("%d of %d partitions could not be read: %v", len(failed), len(scans), failed[0]))
	}
	b.decoder.report(&reply)
	reply.Unread = len(failed)
	reply.fill(b, scans)
	return reply, nil
}

// plan finds where each partition's scan begins, and ties the cursor to the topic.
func (a API) plan(ctx context.Context, b *browse, reply *recordsReply) (scans []*scan, err error) {
	t, _, err := a.DescribeTopic(ctx, b.topic)
	partitions := t.Partitions
	switch {
	case err != nil:
		return nil, err
	case b.partition >= int64(len(partitions)):
		return nil, webapi.Failf(http.StatusNotFound, "%s does not exist", client.Partition{Topic: b.topic, Number: int32(b.partition)})
	case b.partition != stats.Unknown:
		partitions = partitions[b.partition:][:1]
	case len(partitions) > maxBrowsed:
		partitions, reply.Omitted = partitions[:maxBrowsed], len(partitions)-maxBrowsed
		reply.Warnings = []string{fmt.Sprintf("only the first %d of %d partitions are read together; choose one to see any other",
			maxBrowsed, len(t.Partitions))}
	}
	id := hex.EncodeToString(t.TopicID[:])
	if b.cursor.offsets != nil && b.cursor.topicID != id {
		b.from, b.cursor, reply.Recreated = "oldest", cursor{seek: seek{from: "oldest"}}, true
		reply.Jumps = []string{client.TopicSubject(b.topic) + " was deleted and created again; these records are the new topic's, from its start"}
	}
	b.cursor.topicID = id
	leaders := map[client.Partition]int32{}
	for _, p := range partitions {
		leaders[client.Partition{Topic: b.topic, Number: p.Partition}] = p.Leader
	}
	starts, _ := a.OffsetsAt(ctx, leaders, client.Earliest, client.ReadCommitted)
	ends, leaderWarnings := a.OffsetsAt(ctx, leaders, client.Latest, client.ReadCommitted)
	var timed map[client.Partition]int64
	if b.byTime() {
		timed, _ = a.OffsetsAt(ctx, leaders, b.cursor.seek.at, client.ReadCommitted)
	}
	var jumps []string
	for i, p := range partitions {
		at := client.Partition{Topic: b.topic, Number: p.Partition}
		start, hasStart := starts[at]
		end, hasEnd := ends[at]
		sought, hasTime := timed[at]
		sc := &scan{client: a.Client, browse: *b, place: at, leader: p.Leader, start: start, end: end, origin: b.cursor.offsetOf(i, start)}
		switch {
		case hasStart && hasEnd && (hasTime || !b.byTime()):
			jumps = append(jumps, sc.begin(sought)...)
		case p.Leader != client.NoLeader && len(leaderWarnings) > 0:
			sc.err = fmt.Errorf("%s: %s", at, leaderWarnings[0])
		default:
			sc.err = fmt.Errorf("%s has no leader", at)
		}
		sc.reached = sc.origin
		scans = append(scans, sc)
	}
	if more := len(jumps) - maxJumps; more > 0 {
		jumps = append(jumps[:maxJumps], fmt.Sprintf("further partitions that begin elsewhere: %d", more))
	}
	reply.Jumps = append(reply.Jumps, jumps...)
	return scans, nil
}

// fill merges the scans by time, each in its own order, until the page is full.
func (reply *recordsReply) fill(b browse, scans []*scan) {
	reply.Records = []record{}
	for len(reply.Records) < b.limit {
		var next *scan
		for _, sc := range scans {
			if len(sc.found) > 0 && (next == nil || sc.found[0].Timestamp < next.found[0].Timestamp != b.backward()) {
				next = sc
			}
		}
		if next == nil {
			break
		}
		reply.Records, next.found = append(reply.Records, next.found[0]), next.found[1:]
	}
	if b.backward() {
		slices.Reverse(reply.Records)
	}
	lows, highs := make([]int64, len(scans)), make([]int64, len(scans))
	for i, sc := range scans {
		lows[i], highs[i] = sc.covered()
		reply.Searched += highs[i] - lows[i]
		if sc.err == nil {
			reply.Older, reply.Newer = reply.Older+lows[i]-sc.start, reply.Newer+sc.end-highs[i]
		}
	}
	reply.Before = cursor{lows, b.cursor.seek, b.cursor.topicID}.String()
	reply.After = cursor{highs, b.cursor.seek, b.cursor.topicID}.String()
}
