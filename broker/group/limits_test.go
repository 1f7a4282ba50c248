package group

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/base"
)

func TestPendingMembersAreBounded(t *testing.T) {
	h := newHarness(t, func(c *base.Config) { c.MaxSize = 2 })
	join := &kmsg.JoinGroupRequest{
		Version: 9, Group: "g", SessionTimeoutMillis: 10_000, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
	}
	for range minPendingLimit {
		expect(t, ask[*kmsg.JoinGroupResponse](h, join).ErrorCode, kerr.MemberIDRequired)
	}
	expect(t, ask[*kmsg.JoinGroupResponse](h, join).ErrorCode, kerr.GroupMaxSizeReached)
}

func TestMembersThatLeaveMakeRoomUnderMaxBytes(t *testing.T) {
	h := newHarness(t, func(c *base.Config) { c.MaxBytes = 1000 })
	join := func(id string, bytes int) joined {
		r := joinAs(id, "")
		r.Protocols[0].Metadata = make([]byte, bytes)
		return ask[joined](h, r)
	}
	first := join("", 600)
	h.synced(first)
	expect(t, join("", 600).ErrorCode, kerr.MessageTooLarge)
	expect(t, join(first.MemberID, 950).ErrorCode, kerr.MessageTooLarge)
	expect(t, h.beat(first), nil)
	expect(t, join(first.MemberID, 800).ErrorCode, nil)
	h.send(&kmsg.LeaveGroupRequest{Group: "g", MemberID: first.MemberID})
	expect(t, join("", 800).ErrorCode, nil)
}

func TestAssignmentsPastMaxBytesFailEveryWaitingMemberAndStoreNothing(t *testing.T) {
	h := newHarness(t, func(c *base.Config) { c.MaxBytes = 1000 })
	leader, follower := h.joinedPair("", "")
	stored, waiting := len(h.log), h.sync(follower, nil)
	for _, token := range []machine.Token{h.sync(leader, map[string][]byte{follower.MemberID: make([]byte, 900)}), waiting} {
		expect(t, answer[*kmsg.SyncGroupResponse](h, token).ErrorCode, kerr.MessageTooLarge)
	}
	equal(t, len(h.log), stored)
	expect(t, h.beat(follower), kerr.RebalanceInProgress)
}
