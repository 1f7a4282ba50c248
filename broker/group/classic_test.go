package group

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/base"
	"millrace/broker/group/classic"
)

const (
	sessionTimeout   = 10 * time.Second
	rebalanceTimeout = time.Minute
)

type joined = *kmsg.JoinGroupResponse

// joinAs asks to join group "g". Without an instance id it uses a version that gets no MEMBER_ID_REQUIRED.
func joinAs(id, instanceID string, owned ...int32) *kmsg.JoinGroupRequest {
	r := &kmsg.JoinGroupRequest{
		Version: 3, Group: "g", MemberID: id, InstanceID: base.Nullable(instanceID), ProtocolType: classic.ConsumerType,
		SessionTimeoutMillis: int32(sessionTimeout.Milliseconds()), RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()),
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription(owned, apples.Name)}},
	}
	if instanceID != "" {
		r.Version = 9
	}
	return r
}

func (h *harness) sync(m joined, assignments map[string][]byte) machine.Token {
	r := &kmsg.SyncGroupRequest{Group: "g", MemberID: m.MemberID, Generation: m.Generation}
	for id, assignment := range assignments {
		r.GroupAssignment = append(r.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: id, MemberAssignment: assignment})
	}
	return h.send(r)
}

func (h *harness) synced(m joined) []byte {
	h.Helper()
	response := answer[*kmsg.SyncGroupResponse](h, h.sync(m, nil))
	expect(h, response.ErrorCode, nil)
	return response.MemberAssignment
}

func (h *harness) beat(m joined) int16 {
	return ask[*kmsg.HeartbeatResponse](h, &kmsg.HeartbeatRequest{Group: "g", MemberID: m.MemberID, Generation: m.Generation}).ErrorCode
}

// passBeating lets time go by in which the members keep their sessions.
func (h *harness) passBeating(d time.Duration, members ...joined) {
	for ; d > 0; d -= time.Second {
		for _, m := range members {
			h.beat(m)
		}
		h.pass(min(d, time.Second))
	}
}

func (h *harness) described() kmsg.DescribeGroupsResponseGroup {
	return ask[*kmsg.DescribeGroupsResponse](h, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).Groups[0]
}

// joinedPair makes a generation of two, which have yet to sync.
func (h *harness) joinedPair(leaderInstance, followerInstance string) (leader, follower joined) {
	leader = ask[joined](h, joinAs("", leaderInstance))
	second := h.send(joinAs("", followerInstance))
	return ask[joined](h, joinAs(leader.MemberID, leaderInstance)), answer[joined](h, second)
}

func (h *harness) stablePair(leaderInstance, followerInstance string) (leader, follower joined) {
	leader, follower = h.joinedPair(leaderInstance, followerInstance)
	h.sync(leader, map[string][]byte{leader.MemberID: assignmentOf(0, 1), follower.MemberID: assignmentOf(2, 3)})
	equal(h, h.synced(follower), assignmentOf(2, 3))
	return leader, follower
}

func TestInitialDelayGrowsWithNewMembersUpToTheRebalanceTimeout(t *testing.T) {
	for arrivals, want := range map[int]time.Duration{1: 3 * time.Second, 2: 6 * time.Second, 100: rebalanceTimeout} {
		h := newHarness(t, func(c *base.Config) { c.InitialRebalanceDelay = 3 * time.Second })
		start, first := h.clock, h.send(joinAs("", ""))
		for n := 1; h.open[first]; n++ {
			if n < arrivals {
				h.send(joinAs("", ""))
			}
			h.pass(time.Second)
		}
		equal(t, h.clock.Sub(start), want)
		equal(t, len(answer[joined](h, first).Members), min(arrivals, 61))
	}
}

func TestSilentMemberIsRemoved(t *testing.T) {
	h := newHarness(t)
	leader, follower := h.stablePair("", "")
	h.passBeating(sessionTimeout-time.Millisecond, follower)
	expect(t, h.beat(follower), nil)
	h.pass(time.Millisecond)
	expect(t, h.beat(follower), kerr.RebalanceInProgress)
	expect(t, h.beat(leader), kerr.UnknownMemberID)
	alone := ask[joined](h, joinAs(follower.MemberID, ""))
	equal(t, alone.LeaderID, follower.MemberID)

	h.pass(sessionTimeout)
	h.reload()
	equal(t, h.described().State, "Empty")
	equal(t, ask[joined](h, joinAs("", "")).Generation, alone.Generation+2)
}

func TestRebalanceTimeoutDropsDynamicMembersOnly(t *testing.T) {
	for instance, members := range map[string]int{"": 1, "static": 2} {
		h := newHarness(t)
		leader, follower := h.stablePair(instance, "")
		waiting := h.send(joinAs(follower.MemberID, "", 2))
		h.passBeating(rebalanceTimeout-time.Second, leader)
		equal(t, h.open[waiting], true)
		h.pass(time.Second)
		next := answer[joined](h, waiting)
		equal(t, next.LeaderID, follower.MemberID)
		equal(t, len(next.Members), members)
	}
}

func TestLeaderThatNeverSyncsIsRemoved(t *testing.T) {
	h := newHarness(t)
	leader, follower := h.joinedPair("", "")
	waiting := h.sync(follower, nil)
	h.passBeating(rebalanceTimeout, leader)
	expect(t, answer[*kmsg.SyncGroupResponse](h, waiting).ErrorCode, kerr.RebalanceInProgress)
	expect(t, h.beat(leader), kerr.UnknownMemberID)
	expect(t, h.beat(follower), kerr.RebalanceInProgress)
}

func TestPendingMemberHoldsUpARebalanceForOneSession(t *testing.T) {
	h := newHarness(t)
	member := ask[joined](h, joinAs("", ""))
	h.synced(member)
	unnamed := joinAs("", "")
	unnamed.Version = 4
	pending := ask[joined](h, unnamed)
	expect(t, pending.ErrorCode, kerr.MemberIDRequired)
	waiting := h.send(joinAs(member.MemberID, ""))
	equal(t, h.open[waiting], true)
	h.pass(sessionTimeout)
	equal(t, len(answer[joined](h, waiting).Members), 1)
	expect(t, ask[joined](h, joinAs(pending.MemberID, "")).ErrorCode, kerr.UnknownMemberID)
}

func TestNewMemberDoesNotWaitForEver(t *testing.T) {
	h := newHarness(t)
	slow := joinAs("", "")
	slow.RebalanceTimeoutMillis = 3_600_000
	member := ask[joined](h, slow)
	waiting := h.send(joinAs("", ""))
	h.passBeating(newMemberTimeout, member)
	expect(t, answer[joined](h, waiting).ErrorCode, kerr.UnknownMemberID)
}

func TestAbandonedRequestsAreAnswered(t *testing.T) {
	h := newHarness(t)
	_, follower := h.joinedPair("", "")
	first, second := h.sync(follower, nil), h.sync(follower, nil)
	expect(t, answer[*kmsg.SyncGroupResponse](h, first).ErrorCode, kerr.RebalanceInProgress)
	h.send(&kmsg.LeaveGroupRequest{Group: "g", MemberID: follower.MemberID})
	expect(t, answer[*kmsg.SyncGroupResponse](h, second).ErrorCode, kerr.UnknownMemberID)
}

func TestStaticMemberSurvivesItsOwnRestartAndTheCoordinators(t *testing.T) {
	h := newHarness(t)
	leader, follower := h.stablePair("one", "two")
	again := ask[joined](h, joinAs("", "one"))
	equal(t, again.SkipAssignment, true)
	equal(t, again.Generation, leader.Generation)
	h.reload()
	equal(t, h.synced(again), assignmentOf(0, 1))
	expect(t, h.beat(follower), nil)
	expect(t, ask[joined](h, joinAs(leader.MemberID, "one")).ErrorCode, kerr.FencedInstanceID)
	h.pass(sessionTimeout)
	equal(t, h.described().State, "Empty")
}

func TestAbsentStaticMembersWithoutARebalanceTimeoutExpire(t *testing.T) {
	h := newHarness(t)
	leader, _ := h.stablePair("one", "")
	hasty := joinAs("", "one")
	hasty.RebalanceTimeoutMillis = 0
	h.send(hasty)
	h.send(&kmsg.LeaveGroupRequest{Group: "g", MemberID: leader.Members[1].MemberID})
	h.pass(sessionTimeout + minJoinRetry)
	equal(t, h.described().State, "Empty")
}

func TestOversizedGroupShrinksAfterALoad(t *testing.T) {
	h := newHarness(t)
	leader, follower := h.stablePair("", "")
	h.env.Config.MaxSize = 1
	h.reload()
	expect(t, h.beat(leader), kerr.RebalanceInProgress)
	waiting := h.send(joinAs(leader.MemberID, ""))
	expect(t, ask[joined](h, joinAs(follower.MemberID, "")).ErrorCode, kerr.GroupMaxSizeReached)
	h.pass(rebalanceTimeout)
	equal(t, len(answer[joined](h, waiting).Members), 1)
}

func TestIDsTooLongForARecordAreRefused(t *testing.T) {
	h, long := newHarness(t), strings.Repeat("x", 32_750)
	expect(t, ask[joined](h, joinAs("", long)).ErrorCode, kerr.InvalidRequest)
	expect(t, ask[*heartbeatResponse](h, consumerJoin(long+long)).ErrorCode, kerr.InvalidRequest)
	commit := commitOf(apples, 1)
	commit.Group = long + long
	expect(t, h.commitCode(commit), kerr.InvalidRequest)
	equal(t, len(h.log)+len(h.groups), 0)
}
