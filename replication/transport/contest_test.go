package transport

import "testing"

func TestOnlyAClusterThatHasTheNodeAsAMemberContestsIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		secret, listed string // an empty address is the node's own
		to             NodeID
		contests       bool
	}{
		"its cluster":        {"a", "", 1, true},
		"without the secret": {"b", "", 1, false},
		"for another id":     {"a", "", 3, false},
		"a mistyped address": {"a", "127.0.0.1:1", 1, false},
	} {
		lone, caller := open(t, 1, "new", knowing("a")), open(t, 2, "old", knowing(c.secret))
		if c.listed == "" {
			c.listed = lone.options.Address
		}
		caller.mu.Lock()
		caller.mu.peers[c.to] = &peer{node: c.to, registered: c.listed}
		caller.mu.Unlock()
		_, _, err := caller.dial(t.Context(), lone.options.Address, announcements, c.to)
		if contested := len(lone.Contested()) > 0; err == nil || contested != c.contests {
			t.Errorf("%s: contested is %v, and the call gave %v", name, contested, err)
		}
	}
}

func FuzzNonce(f *testing.F) {
	f.Add(int32(3), "RANDOM")
	f.Fuzz(func(t *testing.T, to int32, random string) {
		if got, bound := parseNonce(newNonce(NodeID(to), random)); got != NodeID(to) || !bound {
			t.Errorf("got %d and %v", got, bound)
		}
		if got, bound := parseNonce([]byte(random)); !bound && got != NoNode {
			t.Errorf("an unbound nonce names node %d", got)
		}
	})
}
