package broker

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"millrace/broker/config"
	"millrace/broker/hold"
	"millrace/broker/metadata"
)

const unprotectedHint = "or allow.unprotected.access=true if every client is meant to do everything"

func refusesACLs(access *config.Access) bool {
	return access.Authorizer == "" && !access.AllowUnprotected
}

// checkACLsEnforced refuses stored ACLs that this node would ignore. Every request is checked, since a
// node learns of ACLs when it joins or catches up, and takes a while to stop.
func checkACLsEnforced(access *config.Access, state *metadata.State) error {
	if !refusesACLs(access) || state.ACLs.Len() == 0 {
		return nil
	}
	return fmt.Errorf("the cluster has ACLs (%d), and this node would enforce none; "+
		"set authorizer.class.name=standard and super.users, %s", state.ACLs.Len(), unprotectedHint)
}

// checkProtection says why a node must not begin to serve, or go on.
//
// Users alone prove nothing, since they are added before the listener that asks for them. But while
// deletion is held, they have come with data from a cluster whose listeners are not known.
func checkProtection(settings *config.Broker, state *metadata.State, serving bool) error {
	access := &settings.Access
	if err := checkACLsEnforced(access, state); err != nil {
		return err
	}
	if serving || !refusesACLs(access) || len(state.Users) == 0 {
		return nil
	}
	p, _ := settings.Ports() // the broker has opened them
	if slices.ContainsFunc(p.Clients, config.Listener.Authenticates) || len(hold.Topics(state)) == 0 {
		return nil
	}
	return fmt.Errorf("this restored or imported cluster has users (%d), and no listener would ask clients to log in; "+
		"set listeners=SASL_SSL://HOST:PORT or SASL_PLAINTEXT://HOST:PORT, %s", len(state.Users), unprotectedHint)
}

// sideDoors names the ports that let in clients whom the Kafka listeners would keep out. Where a
// listener authenticates, the settings refuse such a port; here addresses are all that protects the data.
func sideDoors(settings *config.Broker) (warnings []string) {
	p, _ := settings.Ports() // the broker has opened them
	hasACLs := settings.Access.Authorizer != ""
	if settings.Monitoring.Console == "auto" && consoleIsSideDoor(settings) {
		warnings = append(warnings, "the console is off, since it would let anyone read and write records on an address where no Kafka listener is; "+
			"set http.console.enable to true or false")
	}
	if hasACLs && isExposed(p.Peer) && !settings.Security.RequiresPeerTLS() && !settings.Security.RequiresPeerSecret() {
		warnings = append(warnings, "no ACL holds for whoever can reach the peer port; require peer.secret.file, or peer.security.protocol=SSL")
	}
	return warnings
}

func consoleIsSideDoor(settings *config.Broker) bool {
	p, _ := settings.Ports() // the broker has checked them
	asOpenAsHTTP := func(l config.Listener) bool { return hostOf(l) == hostOf(p.HTTP) || listensEverywhere(l) }
	return settings.Access.Authorizer == "" && isExposed(p.HTTP) && !p.HTTP.Authenticates() && !slices.ContainsFunc(p.Clients, asOpenAsHTTP)
}

// monitoring keeps the console off a port that was opened for metrics alone, unless it was asked for.
func monitoring(settings *config.Broker) config.Monitoring {
	m := settings.Monitoring
	if m.Console == "auto" && consoleIsSideDoor(settings) {
		m.Console = "false"
	}
	return m
}

func hostOf(l config.Listener) string {
	host, _, _ := net.SplitHostPort(l.Address) // it is well-formed, or empty
	return host
}

func listensEverywhere(l config.Listener) bool {
	ip, _ := netip.ParseAddr(hostOf(l)) // a name is neither kind of address
	return hostOf(l) == "" || ip.IsUnspecified()
}

// isExposed reports whether other machines may reach a port.
func isExposed(l config.Listener) bool {
	ip, _ := netip.ParseAddr(hostOf(l)) // a name is neither kind of address
	return l.Address != "" && hostOf(l) != "localhost" && !ip.IsLoopback()
}
