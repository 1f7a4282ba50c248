package metadata

import (
	"strconv"
	"strings"
	"testing"
)

func TestOnlyANodeThatHasNotMovedConfirmsAMove(t *testing.T) {
	// Each word is a claim: the node, and then its location.
	for claims, wantHeld := range map[string]bool{
		"1a 1a":                      false,
		"1a 1b 1b":                   true,
		"1a 2b 3c 1x":                true,
		"1a 2b 3c 1x 2b 1x":          false,
		"1a 2b 3c 1x 2b 2y 1x 3z 2y": false, // one node at a time
		"1a 2b 3c 1x 2y 3z 1x 2y 3z": true,  // all at once
		"1a 1x 2n 2n 3m 3m":          true,  // nodes that have joined the copy
	} {
		s := new(State)
		for i, claim := range strings.Fields(claims) {
			made := RemoteClaim{Name: strconv.Itoa(i), Node: NodeID(claim[0] - '0'), Location: claim[1:], Made: int64(i + 1)}
			(&ChangeRemote{Claim: &made}).apply(s)
		}
		held := false
		for _, c := range s.RemoteClaims {
			held = held || c.Moved != 0
		}
		if held != wantHeld {
			t.Errorf("after %s the claims are %+v", claims, s.RemoteClaims)
		}
	}
}
