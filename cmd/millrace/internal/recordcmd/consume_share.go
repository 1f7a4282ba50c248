package recordcmd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v2"

	"millrace/broker/lag"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/cmd/millrace/internal/recordio"
	"millrace/internal/position"
)

const (
	// shareRecords is how many records the consumer locks at once. A slow reader of the output must get through them in time.
	shareRecords = 500
	// sharePoll is how long it waits for records before it asks whether any are left.
	sharePoll = 200 * time.Millisecond
	// shareIdle is how long it waits, without --follow, for a backlog that it is not given.
	shareIdle = 2 * time.Second
	// ackTimeout outlasts a change of leader.
	ackTimeout = 30 * time.Second
)

var acknowledgements = map[string]kgo.AckStatus{"accept": kgo.AckAccept, "release": kgo.AckRelease, "reject": kgo.AckReject}

// A shareConsumer prints records as a member of a share group, and acknowledges each once it has been written out.
type shareConsumer struct {
	client    *client.Client
	topic     kadm.TopicDetail
	printer   *recordio.Printer
	group     string
	clientID  string // by which it finds itself among the members
	ack       kgo.AckStatus
	follow    bool
	remaining int64

	printed      atomic.Int64
	refusal      atomic.Pointer[error] // of an acknowledgement
	idleSince    time.Time             // zero unless it is assigned partitions and gets nothing
	disconnected bool
}

func consumeShared(c *cli.Context, printer *recordio.Printer, count int64) error {
	for _, other := range []string{"group", "partition", "offset", "last", "since", "until", "isolation"} {
		if c.IsSet(other) {
			return exit.Usagef("--share does not go with --%s: a share group's own offsets and settings decide what it reads; "+
				"see 'millrace group reset' and 'millrace group alter'", other)
		}
	}
	s := &shareConsumer{printer: printer, group: c.String("share"), follow: c.Bool("follow"), remaining: count}
	s.clientID, s.ack = "millrace-"+rand.Text()[:8], acknowledgements[c.String("ack")]
	switch {
	case s.group == "":
		return exit.Usagef("--share is empty; name a share group, such as workers")
	case s.ack == 0:
		return exit.Usagef("--ack is %q; use accept, release or reject", c.String("ack"))
	}
	return client.WithTopic(c, func(cl *client.Client, topic kadm.TopicDetail) error {
		_, isFile := fileSize(os.Stdout)
		defer watchTransfer(c, isFile, func() (string, int64, int64) { return output.Plural(s.printed.Load(), "record") + " printed", 0, 0 })()
		s.client, s.topic = cl, topic
		if err := s.checkGroup(c.Context); err != nil {
			return err
		}
		ctx, stop := exit.UntilSignal(c.Context, "the records that are not acknowledged yet will be delivered again")
		defer stop()
		cl.AddConsumeTopics(topic.Topic)
		return s.run(ctx)
	},
		kgo.ClientID(s.clientID), kgo.ShareGroup(s.group), kgo.FetchMaxWait(sharePoll),
		// Being strict, it fetches nothing ahead. A record that it locked and did not print would use up a delivery.
		kgo.ShareMaxRecords(int32(min(count, shareRecords))), kgo.ShareMaxRecordsStrict(),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
			if err := results.Error(); err != nil {
				s.refusal.Store(&err)
			}
		}))
}

// checkGroup fails if the user may not use the group, and warns if it is about to skip the topic's records.
func (s *shareConsumer) checkGroup(ctx context.Context) error {
	offsets, err := s.client.ShareOffsets(ctx, s.group)
	if err != nil || len(offsets[s.topic.Topic]) > 0 {
		return err
	}
	// franz-go would try to join a group of another type without end, and never say so.
	others, _ := s.client.Admin.ListGroupsByType(ctx, []string{"classic", "consumer", "streams"}) // a node may be down
	if _, taken := others[s.group]; taken {
		return fmt.Errorf("group %q is not a share group; use --group, or another name", s.group)
	}
	settings, _ := s.client.GroupSettings(ctx, s.group) // a consumer need not be allowed to see them
	ranges, _ := s.client.CheckedRanges(ctx, s.topic, nil)
	hasRecords := slices.ContainsFunc(ranges, func(e position.Range) bool { return e.End > e.Start })
	if hasRecords && client.SettingValues(settings)["share.auto.offset.reset"] == "latest" {
		output.Notef("group %s starts at the end of the topic; to read what is there, stop and run: "+
			"millrace group reset %[1]s --topic %s --to start", s.group, s.topic.Topic)
	}
	return nil
}

func (s *shareConsumer) run(ctx context.Context) error {
	for checked := time.Now(); s.remaining > 0 && ctx.Err() == nil; {
		pollCtx, cancel := context.WithTimeout(ctx, sharePoll)
		fetches := s.client.PollFetches(pollCtx)
		cancel()
		if err := cmp.Or(s.print(context.WithoutCancel(ctx), fetches.Records()), s.failure(fetches)); err != nil {
			return err
		}
		if fetches.NumRecords() > 0 {
			s.idleSince = time.Time{}
		} else if !s.follow || time.Since(checked) >= checkInterval {
			checked = time.Now()
			if done, err := s.check(context.WithoutCancel(ctx)); done || err != nil {
				return err
			}
		}
	}
	return nil
}

// print acknowledges the records that it has written out, and releases the rest.
func (s *shareConsumer) print(ctx context.Context, records []*kgo.Record) (err error) {
	if len(records) == 0 {
		return nil
	}
	wanted := records[:min(int64(len(records)), s.remaining)]
	for i := 0; err == nil && i < len(wanted); i++ {
		err = s.printer.Print(wanted[i])
	}
	if err = cmp.Or(err, s.printer.Flush()); err == nil {
		s.client.MarkAcks(s.ack, wanted...)
		s.remaining -= int64(len(wanted))
		s.printed.Add(int64(len(wanted)))
	}
	s.client.MarkAcks(kgo.AckRelease) // franz-go would accept what has no mark
	ctx, cancel := context.WithTimeout(ctx, ackTimeout)
	defer cancel()
	refusal := s.client.FlushAcks(ctx)
	if reported := s.refusal.Swap(nil); reported != nil {
		refusal = *reported
	}
	if err != nil || refusal == nil {
		return err
	}
	err = fmt.Errorf("acknowledge to group %q: %w; the last records may be delivered again", s.group, client.Cause(refusal))
	if s.follow && s.remaining > 0 {
		output.Notef("%v", err)
		return nil
	}
	return err
}

func (s *shareConsumer) failure(fetches kgo.Fetches) error {
	for _, failed := range fetches.Errors() {
		code, isCode := errors.AsType[*kerr.Error](failed.Err)
		switch {
		case errors.Is(failed.Err, context.DeadlineExceeded), errors.Is(failed.Err, context.Canceled):
		case isCode && !code.Retriable: // franz-go tries again after any other error, and check notices a lost broker
			return fmt.Errorf("read topic %q in share group %q: %w", s.topic.Topic, s.group, failed.Err)
		}
	}
	return nil
}

// check is for when no records come. It fails if the topic has gone, and without --follow reports whether to stop.
func (s *shareConsumer) check(ctx context.Context) (done bool, err error) {
	_, s.disconnected, err = recheckTopic(ctx, s.client, s.topic, s.follow, s.disconnected)
	if err != nil || s.follow {
		return false, err
	}
	g, err := s.client.ShareGroup(ctx, s.group)
	if errors.Is(err, kerr.TopicAuthorizationFailed) { // another member reads a topic that the user may not describe
		return false, fmt.Errorf("cannot tell whether group %q has more records: %w; use --follow", s.group, err)
	}
	if err != nil || g == nil {
		return false, err
	}
	offsets, err := s.client.ShareOffsets(ctx, s.group)
	self := slices.IndexFunc(g.Members, func(m kadm.ShareGroupMember) bool { return m.ClientID == s.clientID })
	if err != nil || self < 0 || len(g.Members[self].Assignment[s.topic.Topic]) == 0 {
		return false, err
	}
	var backlog int64
	for number := range s.topic.Partitions {
		o, found := offsets.Lookup(s.topic.Topic, number)
		if !found || o.Err != nil {
			o.Lag = lag.Unknown
		}
		backlog = lag.Sum(backlog, o.Lag)
	}
	s.idleSince = cmp.Or(s.idleSince, time.Now())
	if backlog != 0 && time.Since(s.idleSince) >= shareIdle {
		output.Notef("the group may have records left that this member cannot get now; see 'millrace group describe %s'", s.group)
		return true, nil
	}
	return backlog == 0, nil
}
