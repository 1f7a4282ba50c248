package group

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestInvitationsThatNobodyTakesUpAreBounded(t *testing.T) {
	h := newHarness(t, func(c *Config) { c.MaxSize = 2 })
	join := &kmsg.JoinGroupRequest{
		Version: 9, Group: "g", SessionTimeoutMillis: 10_000, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
	}
	for range fewestInvitations {
		expect(t, ask[*kmsg.JoinGroupResponse](h, join).ErrorCode, kerr.MemberIDRequired)
	}
	expect(t, ask[*kmsg.JoinGroupResponse](h, join).ErrorCode, kerr.GroupMaxSizeReached)
}
