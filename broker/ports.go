package broker

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	"millrace/broker/authn"
	"millrace/broker/config"
	"millrace/broker/console"
	"millrace/broker/metadata"
)

// door is an open listener for Kafka clients.
type door struct {
	*authn.Gate
	socket net.Listener
}

// openPorts reads each port's keys before it listens there.
func (b *Broker) openPorts() error {
	ports, err := b.config.Ports()
	if err != nil {
		return err
	}
	var first authn.FirstUsers
	if path := b.config.Security.FirstUsersFile; path != "" {
		first, err = authn.ReadUsers(path, b.logger)
		if err != nil {
			return fmt.Errorf("sasl.first.users.file: %w", err)
		}
	}
	users, logins := authn.NewUsers(b.userDirectory, first), &b.conns.logins
	b.firstUsers, logins.users = first.Users, users
	for _, l := range ports.Clients {
		d := new(door)
		if d.Gate, err = authn.OpenGate(b.ctx, l, users, b.logger); err != nil {
			return err
		}
		if d.socket, err = listen(l.Address, "--listen"); err != nil {
			return err
		}
		b.doors = append(b.doors, d)
		logins.add(d.Gate)
	}
	if ports.HTTP.Address != "" {
		if err := b.openHTTP(ports.HTTP, users); err != nil {
			return err
		}
	}
	b.workers.Go(func() { logins.run(b.ctx) })
	if ports.Peer.Address == "" {
		return nil
	}
	if b.peerSecurity, err = authn.OpenPeers(ports.Peer, b.config.Security, b.logger); err == nil {
		b.peerListener, err = listen(ports.Peer.Address, "--peer-listen")
	}
	return err
}

func (b *Broker) openHTTP(l config.Listener, users *authn.Users) error {
	guard, err := authn.OpenHTTP(b.ctx, l, authn.HTTPOptions{
		Users: users, Logins: &b.conns.logins.Logins, Ready: b.Ready,
		Timeout: b.config.Security.LoginTimeout, FailureDelay: b.config.Security.FailureDelay, Logger: b.logger, Noisy: b.noisy,
	})
	if err != nil {
		return err
	}
	if b.httpListener, err = listen(l.Address, "--http"); err != nil {
		return err
	}
	b.httpServer = b.newHTTPServer()
	b.httpServer.ConnState = b.limitHTTP()
	guarded := guard.Guard(b.httpServer, b.httpListener)
	b.httpServer.Handler = console.CheckHostFirst(consoleHost{b}, monitoring(&b.config), l.Protocol, b.httpServer.Handler)
	b.conns.logins.add(guard.Gate())
	b.workers.Go(func() { _ = b.httpServer.Serve(guarded) }) // it ends only when closed
	return nil
}

// Addr is the address of the broker's first listener for Kafka clients.
func (b *Broker) Addr() string { return b.doors[0].socket.Addr().String() }

// ListenerAddr is the address of the listener with the given name, or empty if there is none.
func (b *Broker) ListenerAddr(name string) string {
	for _, d := range b.doors {
		if strings.EqualFold(d.Name, name) {
			return d.socket.Addr().String()
		}
	}
	return ""
}

// onlyPlaintext reports whether the broker has just the listener that needs no name.
func (b *Broker) onlyPlaintext() bool {
	return len(b.doors) == 1 && b.doors[0].Name == metadata.DefaultListener
}

// listenerList writes the listeners as the settings do.
func (b *Broker) listenerList(address func(*door) string) string {
	if b.onlyPlaintext() {
		return address(b.doors[0])
	}
	var entries []string
	for _, d := range b.doors {
		entries = append(entries, d.Name+"://"+address(d))
	}
	return strings.Join(entries, ",")
}

// clientAddresses are how other nodes name this one to clients, as metadata.Node has them.
func (b *Broker) clientAddresses() (client, listeners string) {
	address := func(d *door) string {
		return cmp.Or(d.Advertised, advertised(d.Address, d.socket.Addr(), func() string {
			host, _, _ := net.SplitHostPort(b.peerAddress())
			return cmp.Or(host, hostname())
		}))
	}
	if !b.onlyPlaintext() {
		listeners = b.listenerList(address)
	}
	return address(b.doors[max(0, slices.IndexFunc(b.doors, func(d *door) bool { return d.Name == metadata.DefaultListener }))]), listeners
}

// keepUsers is called again and again once the node has registered.
func (b *Broker) keepUsers() {
	ctx, cancel := context.WithTimeout(b.ctx, registerTimeout)
	defer cancel()
	if err := b.storeFirstUsers(ctx); err != nil && ctx.Err() == nil {
		b.noisy.Warn().Err(err).Msg("cannot store the first users yet")
	}
	if b.controller.State().SaltKey() == "" && b.conns.logins.takesSASL() {
		// Another node may store its key first, and any other failure is tried again.
		_ = b.controller.Propose(ctx, metadata.StoreSaltKey(b.conns.logins.users.SaltKey()))
	}
}

// warnAboutAccess names what would keep clients out of a broker that looks well, or let strangers in.
func (b *Broker) warnAboutAccess(state *metadata.State) {
	for _, warning := range sideDoors(&b.config) {
		b.logger.Warn().Msg(warning)
	}
	if err := state.Needs(metadata.SecurityVersion, "named listeners"); err != nil && state.Version > 0 && !b.onlyPlaintext() {
		b.logger.Warn().Err(err).Msg("clients are told of other nodes only on the listener PLAINTEXT")
	}
	passwords := func(d *door) bool {
		return d.Protocol.HasSASL() && !slices.Equal(d.SASL.Mechanisms, []string{config.OAuthBearer})
	}
	if len(b.allUsers()) == 0 && slices.ContainsFunc(b.doors, passwords) {
		b.logger.Warn().Msg("the cluster has no users, so no password will be accepted; name the first in sasl.first.users.file")
	}
}
