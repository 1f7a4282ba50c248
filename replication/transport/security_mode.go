package transport

import "fmt"

// Mode is how far a node has come in turning on TLS, or a secret. Two nodes work together if their modes
// are at most one step apart, so that a rolling restart can take a cluster one step in either direction.
// How a node calls depends on its own mode alone: no answer and no failure makes it try a weaker way.
type Mode string

// The modes, from the weakest. A node that lacks TLS or a secret altogether is one step below Accept.
const (
	Accept  Mode = "accept" // calls without it, and takes calls with or without it
	Use     Mode = "use"    // calls with it, and takes calls with or without it
	Require Mode = ""       // calls with it, and takes no call without it
)

// Modes are a node's two. Each is Require if the node lacks what it is for.
type Modes struct {
	TLS    Mode `json:"tls,omitempty"`
	Secret Mode `json:"secret,omitempty"`
}

// mechanism is TLS or the secret, in the words of refusals. Both nodes log those, so they suit either.
type mechanism struct{ name, setting, modeSetting string }

var (
	tlsMechanism    = mechanism{"TLS", "peer.security.protocol=SSL", "peer.tls.mode"}
	secretMechanism = mechanism{"a secret", "peer.secret.file", "peer.secret.mode"}
)

// lacking refuses a pair in which one node uses the mechanism and the other lacks it.
func (k mechanism) lacking() *Refusal {
	return refuse(Unauthenticated, "only some of the nodes have %s; in a running cluster, every node needs it with "+
		"%s=accept before any goes on to use, and before any goes without it", k.setting, k.modeSetting)
}

// required refuses a pair in which one node requires the mechanism and the other calls without it.
func (k mechanism) required() *Refusal {
	return refuse(Unauthenticated, "one node requires %s, and the other calls without; give every node %s. "+
		"In a running cluster, every node needs %s=use before any goes on to require, and before any goes back to accept",
		k.name, k.setting, k.modeSetting)
}

// checkCallBack refuses a caller that this node could not call in return. A node that took a step too early
// would otherwise be connected in one direction only, and would not learn why.
func (k mechanism) checkCallBack(own, caller Mode, callerUsed bool) *Refusal {
	switch {
	case own == Accept && caller == Require && callerUsed:
		return k.required()
	case own == Use && caller == Require && !callerUsed:
		return k.lacking()
	}
	return nil
}

// Warnings say what a node with these modes still lets in. Each is a sentence that lacks its subject, "node N".
func (m Modes) Warnings() (warnings []string) {
	warn := func(k mechanism, mode Mode) {
		next := map[Mode]string{Accept: "use", Use: "require"}[mode]
		if next != "" {
			warnings = append(warnings, fmt.Sprintf("lets in peers without %s, since it has %s=%s; "+
				"to finish turning that on, go on to %s once every node has come this far", k.name, k.modeSetting, mode, next))
		}
	}
	warn(tlsMechanism, m.TLS)
	warn(secretMechanism, m.Secret)
	return warnings
}

// Modes are those of a node that is up, which may be this one.
func (m *Mesh) Modes(node Member) Modes {
	if node == m.options.Self {
		return m.options.Security.Modes
	}
	if s := m.session(node); s != nil {
		return s.remote.Modes
	}
	return Modes{}
}
