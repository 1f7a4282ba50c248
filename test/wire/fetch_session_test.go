package wire

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// session is the client's side of a fetch session.
type session struct {
	c         *conn
	id, epoch int32
}

func (c *conn) openSession(positions ...position) (*session, []fetched) {
	c.t.Helper()
	reply := c.fetchIn(0, 0, fetchRequest(positions...))
	if reply.ErrorCode != 0 || reply.SessionID == 0 {
		c.t.Fatalf("no session: %v", code(reply.ErrorCode))
	}
	return &session{c, reply.SessionID, 1}, c.fetchedOf(reply)
}

func (c *conn) fetchIn(id, epoch int32, request *kmsg.FetchRequest) *kmsg.FetchResponse {
	c.t.Helper()
	request.SessionID, request.SessionEpoch = id, epoch
	return call[*kmsg.FetchResponse](c, request)
}

func (s *session) send(request *kmsg.FetchRequest) {
	s.c.t.Helper()
	request.SessionID, request.SessionEpoch = s.id, s.epoch
	s.epoch++
	s.c.send(request)
}

func (s *session) receive() []fetched {
	s.c.t.Helper()
	reply := receive[*kmsg.FetchResponse](s.c)
	equal(s.c.t, "session error", code(reply.ErrorCode), none)
	equal(s.c.t, "session id", reply.SessionID, s.id)
	return s.c.fetchedOf(reply)
}

func (s *session) expect(what string, request *kmsg.FetchRequest, want ...fetched) {
	s.c.t.Helper()
	s.send(request)
	equal(s.c.t, what, s.receive(), want)
}

func (c *conn) expectSessionError(id, epoch int32, want code) {
	c.t.Helper()
	got := c.fetchIn(id, epoch, longPoll(1))
	equal(c.t, "reply", got, &kmsg.FetchResponse{Version: got.Version, ErrorCode: int16(want)})
}

func TestFetchSessionSendsOnlyChanges(t *testing.T) {
	begin(t).eachVersionFrom(kmsg.Fetch, 7, func(t *testing.T, c *conn, _ int16) {
		tp := c.newTopic(3)
		p0, p1, p2 := tp.partition(0), tp.partition(1), tp.partition(2)
		c.fill(p0, batchOf(2))
		s, first := c.openSession(position{p0, 0}, position{p1, 0})
		equal(t, "full fetch", first, []fetched{read(0, 2, 0), read(0, 0).in(1)})

		s.expect("position not moved", fetchRequest(), read(0, 2, 0))
		s.expect("position moved", fetchRequest(position{p0, 2}))
		c.fill(p1, batchOf(1))
		s.expect("new records", fetchRequest(), read(0, 1, 0).in(1))
		s.expect("partition added", fetchRequest(position{p1, 1}, position{p2, 0}), read(0, 0).in(2))
		c.deleteRecords(p0, 1)
		s.expect("log start moved", fetchRequest(), read(1, 2))

		c.fill(p1, batchOf(1))
		forget := fetchRequest()
		forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: tp.name, TopicID: tp.id, Partitions: []int32{1, 9}}}
		s.expect("partition forgotten", forget)
		s.expect("still forgotten", fetchRequest())
		s.expect("partition added again", fetchRequest(position{p1, 1}), read(0, 2, 1).in(1))
	})
}

func TestFetchSessionRepeatsErrors(t *testing.T) {
	c := begin(t)
	p := c.newPartition()
	s, _ := c.openSession(position{p, 0})
	s.expect("out of range", fetchRequest(position{p, 5}), unread(offsetOutOfRange))
	s.expect("still out of range", fetchRequest(), unread(offsetOutOfRange))
	s.expect("back in range", fetchRequest(position{p, 0}), read(0, 0))
	s.expect("unknown id", fetchRequest(position{missingTopic.partition(0), 0}), unread(unknownTopicID))
	s.expect("still unknown", fetchRequest(), unread(unknownTopicID))
}

func TestFetchSessionLongPoll(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(2)
	s, _ := c.openSession(position{tp.partition(0), 0}, position{tp.partition(1), 0})
	s.send(longPoll(1))
	s.c.expectSilence()
	c.another().fill(tp.partition(1), batchOf(1))
	equal(t, "outcomes", s.receive(), []fetched{read(0, 1, 0).in(1)})
}

// A partition that returned records goes to the back, so a tight limit starves none.
func TestFetchSessionTakesTurns(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(3)
	s, _ := c.openSession(position{tp.partition(0), 0}, position{tp.partition(1), 0}, position{tp.partition(2), 0})
	for index := range int32(3) {
		c.fill(tp.partition(index), batchOf(1))
	}
	tight := fetchRequest()
	tight.MaxBytes = 1
	s.expect("high watermarks moved", tight, read(0, 1, 0), read(0, 1).in(1), read(0, 1).in(2))
	for _, index := range []int32{1, 2, 0} {
		s.expect("next turn", tight, read(0, 1, 0).in(index))
	}
}

func TestFetchSessionErrors(t *testing.T) {
	c := begin(t)
	at := position{c.newPartition(), 0}
	c.eachVersionFrom(kmsg.Fetch, 7, func(t *testing.T, c *conn, _ int16) {
		s, _ := c.openSession(at)
		s.expect("first epoch", fetchRequest())
		c.expectSessionError(s.id, s.epoch-1, invalidFetchSessionEpoch)
		c.expectSessionError(s.id, s.epoch+1, invalidFetchSessionEpoch)
		s.expect("after bad epochs", fetchRequest())
		c.expectSessionError(0, 1, fetchSessionIDNotFound)

		renewed := c.fetchIn(s.id, 0, fetchRequest(at))
		equal(t, "renewal is a full fetch", c.fetchedOf(renewed), []fetched{read(0, 0)})
		c.expectSessionError(s.id, s.epoch, fetchSessionIDNotFound)

		s = &session{c, renewed.SessionID, 1}
		s.expect("renewed session", fetchRequest())
		closed := c.fetchIn(s.id, -1, fetchRequest(at))
		equal(t, "closing is a full fetch", c.fetchedOf(closed), []fetched{read(0, 0)})
		equal(t, "id after closing", closed.SessionID, 0)
		c.expectSessionError(s.id, s.epoch, fetchSessionIDNotFound)
	})
}

func TestFetchSessionKeepsToNamesOrIDs(t *testing.T) {
	c := begin(t)
	at := position{c.newPartition(), 0}
	const byName, byID = 12, 13
	for _, versions := range [][2]int16{{byName, byID}, {byID, byName}} {
		own := c.speaking(kmsg.Fetch, versions[0])
		s, _ := own.openSession(at)
		own.versions[kmsg.Fetch] = versions[1]
		own.expectSessionError(s.id, s.epoch, fetchSessionTopicIDError)
	}
}
