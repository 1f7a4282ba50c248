package transport

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// step is 0 for off, then 1 to 3 for Accept, Use and Require.
type step int

type steps struct{ tls, secret step }

func (s steps) with(certificate TLS, secret string) func(*Options) {
	modes := []Mode{Require, Accept, Use, Require}
	return func(o *Options) {
		o.Security.Modes = Modes{TLS: modes[s.tls], Secret: modes[s.secret]}
		if s.tls > 0 {
			o.Security.TLS = certificate
		}
		if s.secret > 0 {
			knowing(secret)(o)
		}
	}
}

// missed is the mode that some node still needs, or empty if the two steps go together.
func missed(setting string, a, b step) string {
	switch low, high := min(a, b), max(a, b); {
	case high-low <= 1:
		return ""
	case low == 0 && (high == 2 || a == high): // a node that requires cannot tell off from Accept in a caller
		return setting + "=accept"
	}
	return setting + "=use"
}

func TestNodesTalkOnlyIfTheyAreAtMostOneStepApart(t *testing.T) {
	t.Parallel()
	certificate, nodes := newAnyCertificate(t), map[steps]*node{}
	for i := range 16 {
		s := steps{step(i / 4), step(i % 4)}
		nodes[s] = open(t, NodeID(i+1), "c", s.with(certificate, "a"))
	}
	for from, unused := range nodes {
		caller := open(t, 100+unused.options.Self.Node, "c", from.with(certificate, "a"))
		for to, callee := range nodes {
			name := fmt.Sprintf("%+v calls %+v", from, to)
			tlsStep, secretStep := missed("peer.tls.mode", from.tls, to.tls), missed("peer.secret.mode", from.secret, to.secret)
			l, hello, err := caller.dial(t.Context(), callee.options.Address, greeting, NoNode)
			if tlsStep == "" && secretStep == "" {
				must(t, err)
				l.socket.Close()
				if _, encrypted := l.socket.(TLSConn); encrypted != (from.tls >= 2) || (l.sendKey != nil) != (from.secret >= 2) {
					t.Errorf("%s: encrypted is %t, and the key %x", name, encrypted, l.sendKey)
				}
				continue
			}
			refusal, _ := errors.AsType[*Refusal](err)
			names := func(step string) bool { return step != "" && strings.Contains(refusal.Message, step) }
			if refusal == nil || refusal.Reason != Unauthenticated || !names(tlsStep) && !names(secretStep) {
				t.Errorf("%s: got %v, want %q or %q", name, err, tlsStep, secretStep)
			}
			if hello.Cluster != "" && (to.tls == 3 && from.tls < 2 || to.secret == 3 && from.secret < 2) {
				t.Errorf("%s, and is told %+v", name, hello)
			}
		}
	}
}

func TestAWrongSecretIsRefusedEvenWhereNoneIsNeeded(t *testing.T) {
	t.Parallel()
	caller := open(t, 1, "c", steps{secret: 2}.with(nil, "a"))
	for _, s := range []step{1, 2} {
		callee := open(t, 2, "c", steps{secret: s}.with(nil, "b"))
		_, err := caller.Greet(t.Context(), callee.options.Address, 2)
		if err == nil || !strings.Contains(err.Error(), "different secrets") {
			t.Errorf("step %d: got %v", s, err)
		}
	}
}

func TestANodeKnowsWhatItsPeersStillLetIn(t *testing.T) {
	t.Parallel()
	certificate := newAnyCertificate(t)
	a, b := open(t, 1, "c", steps{2, 3}.with(certificate, "a")), open(t, 2, "c", steps{3, 3}.with(certificate, "a"))
	a.SetAddresses(map[NodeID]string{2: b.options.Address})
	a.sees(t, b, true)
	b.sees(t, a, true)
	for _, n := range []*node{a, b} {
		unfinished, finished := n.Modes(a.options.Self).Warnings(), n.Modes(b.options.Self).Warnings()
		if len(unfinished) != 1 || !strings.Contains(unfinished[0], "peer.tls.mode=use") || finished != nil {
			t.Errorf("the warnings are %q and %q", unfinished, finished)
		}
	}
}
