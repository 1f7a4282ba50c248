package metadata

import (
	"strconv"
	"strings"
	"testing"
)

// stateWithClaims takes a word for each claim: the node, and then its location. Claims are named by their positions.
func stateWithClaims(claims string) *State {
	s := new(State)
	for i, claim := range strings.Fields(claims) {
		made := RemoteClaim{Name: strconv.Itoa(i), Node: NodeID(claim[0] - '0'), Location: claim[1:], Made: int64(i + 1)}
		(&ChangeRemote{Claim: &made}).apply(s)
	}
	return s
}

func TestOnlyANodeThatHasNotMovedConfirmsAMove(t *testing.T) {
	for claims, wantHeld := range map[string]bool{
		"1a 1a":                                  false,
		"1a 1b 1b":                               true,
		"1a 2b 3c 1a 2b 1x":                      true,
		"1a 2b 3c 1a 2b 1x 2b 1x":                false,
		"1a 2b 3c 1a 2b 1x 2b 3c 2y 1x 3c 3z 2y": false, // one node at a time
		"1a 2b 3c 1a 2b 1x 2y 3z 1x 2y 3z":       true,  // all at once
		"1a 1x 2n 2n 3m 3m":                      true,  // nodes that have joined the copy
		"1a 2y 1x 2y 1x":                         true,  // the copy of a node that had made no claim
	} {
		s := stateWithClaims(claims)
		held := false
		for _, c := range s.RemoteClaims {
			held = held || c.Moved != 0
		}
		if held != wantHeld {
			t.Errorf("after %s the claims are %+v", claims, s.RemoteClaims)
		}
	}
}

func TestAClaimIsRenewedOnceForEachNewLocation(t *testing.T) {
	s := stateWithClaims("1a 2b 1a 2b 1a")
	for name, want := range map[string]bool{"0": true, "1": false, "2": false, "4": false, "unknown": false} {
		if got := s.NewLocationFollows(name); got != want {
			t.Errorf("claim %s: got %v", name, got)
		}
	}
}
