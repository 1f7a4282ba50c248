package access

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

// RefusesACLs reports whether a node would stop if the cluster had an ACL, because it has no authorizer.
func RefusesACLs(settings *config.Access) bool {
	return settings.Authorizer == "" && !settings.AllowUnprotected
}

// CheckACLsEnforced refuses stored ACLs that this node would ignore. Every request is checked, since a
// node learns of ACLs when it joins or catches up, and takes a while to stop.
func CheckACLsEnforced(settings *config.Access, state *metadata.State) error {
	if !RefusesACLs(settings) || state.ACLs.Len() == 0 {
		return nil
	}
	return fmt.Errorf("the cluster has ACLs (%d), and this node would enforce none; "+
		"set authorizer.class.name=standard and super.users, %s", state.ACLs.Len(), unprotectedHint)
}

// CheckProtection says why a node must not begin to serve, or go on.
//
// Stored users without a listener that asks for them are normally fine, since an operator adds them first. But while
// deletion is held they came with a restore or an import, from a cluster that probably required them.
func CheckProtection(settings *config.Broker, state *metadata.State, serving bool) error {
	if err := CheckACLsEnforced(&settings.Access, state); err != nil {
		return err
	}
	if serving || len(state.Users) == 0 || !IgnoresUsers(settings) || len(hold.Topics(state)) == 0 {
		return nil
	}
	return fmt.Errorf("this restored or imported cluster has users (%d), and no listener would ask clients to log in; "+
		"set listeners=SASL_SSL://HOST:PORT or SASL_PLAINTEXT://HOST:PORT, %s", len(state.Users), unprotectedHint)
}

// IgnoresUsers reports whether a node lets every client do everything without a login, and has not been told to.
func IgnoresUsers(settings *config.Broker) bool {
	p, _ := settings.Ports() // the broker has opened them
	return RefusesACLs(&settings.Access) && !slices.ContainsFunc(p.Clients, config.Listener.Authenticates)
}

// UnprotectedPorts names the ports that let in clients whom the Kafka listeners would keep out. Where a
// listener authenticates, the settings refuse such a port; here addresses are all that protects the data.
func UnprotectedPorts(settings *config.Broker) (warnings []string) {
	p, _ := settings.Ports() // the broker has opened them
	hasACLs := settings.Access.Authorizer != ""
	if settings.Monitoring.Console == "auto" && consoleIsUnprotected(settings) {
		warnings = append(warnings, "the console is off, since it would let anyone read and write records on an address "+
			"where no Kafka listener is; set http.console.enable to true or false")
	}
	if hasACLs && isExposed(p.Peer) && !settings.Security.RequiresPeerTLS() && !settings.Security.RequiresPeerSecret() {
		warnings = append(warnings,
			"no ACL holds for whoever can reach the peer port; require peer.secret.file, or peer.security.protocol=SSL")
	}
	return warnings
}

func consoleIsUnprotected(settings *config.Broker) bool {
	p, _ := settings.Ports() // the broker has checked them
	asOpenAsHTTP := func(l config.Listener) bool { return hostOf(l) == hostOf(p.HTTP) || listensEverywhere(l) }
	return settings.Access.Authorizer == "" && isExposed(p.HTTP) && !p.HTTP.Authenticates() && !slices.ContainsFunc(p.Clients, asOpenAsHTTP)
}

// Monitoring is the HTTP settings in effect. It keeps the console off a port that was opened for metrics alone, unless it was asked for.
func Monitoring(settings *config.Broker) config.Monitoring {
	m := settings.Monitoring
	if m.Console == "auto" && consoleIsUnprotected(settings) {
		m.Console = "false"
	}
	if m.ConsoleMode == "auto" {
		m.ConsoleMode, m.ManageOnlyLocally = defaultConsoleMode(settings)
	}
	writable := m.Console
	if m.ConsoleMode == config.ConsoleReadOnly {
		writable = "false"
	}
	if m.Registry == "auto" {
		m.Registry = writable
	}
	if m.Records == "auto" {
		m.Records = writable
	}
	return m
}

// defaultConsoleMode lets no stranger destroy anything. A port with further host names is probably behind a proxy, and so
// reaches beyond this machine even on loopback.
func defaultConsoleMode(settings *config.Broker) (mode string, onlyLocally bool) {
	p, _ := settings.Ports() // the broker has checked them
	switch {
	case p.HTTP.Authenticates():
		return config.ConsoleManage, false
	case !isExposed(p.HTTP) && settings.Monitoring.AllowedHosts == "":
		return config.ConsoleManage, true
	}
	return config.ConsoleWrite, false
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
