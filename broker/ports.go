package broker

import (
	"cmp"
	"net"
	"os"
	"slices"

	"millrace/broker/authn"
	"millrace/broker/metadata"
	"millrace/broker/monitor"
	"millrace/broker/server"
	"millrace/replication"
	"millrace/replication/membership"
)

// openPorts reads each port's keys before it listens there.
func (b *Broker) openPorts() error {
	ports, err := b.config.Ports()
	if err != nil {
		return err
	}
	for _, l := range ports.Clients {
		authenticator, err := authn.OpenAuthenticator(b.ctx, l, b.access.Users, b.logger)
		if err != nil {
			return err
		}
		if err := b.server.AddListener(authenticator); err != nil {
			return err
		}
		b.access.AddAuthenticator(authenticator)
	}
	b.monitor = monitor.New(monitor.Options{
		Context: b.ctx, Config: &b.config, Logger: b.logger, SampledLogger: b.sampled, Began: b.began,
		Server: b.server, Access: b.access, Ready: b.Ready, Recovered: b.recovered.Load,
	})
	if ports.HTTP.Address != "" {
		if err := b.monitor.Listen(ports.HTTP); err != nil {
			return err
		}
	}
	b.workers.Go(func() { b.access.CheckLogins(b.ctx) })
	if ports.Peer.Address == "" {
		return nil
	}
	if b.peerSecurity, err = authn.OpenPeers(ports.Peer, b.config.Security, b.logger); err == nil {
		b.peerListener, err = server.Listen(ports.Peer.Address, "--peer-listen")
	}
	return err
}

func (b *Broker) peering() replication.Peering {
	peers := map[replication.NodeID]string{}
	for id, address := range b.config.Peers {
		peers[replication.NodeID(id)] = address
	}
	return replication.Peering{
		Listener: b.peerListener, Address: b.peerAddress(), Peers: peers, Join: b.config.Join, Seeds: b.config.Seeds(),
		Answer: b.peers.Answer, Security: b.peerSecurity,
		Timeout: b.config.PeerTimeout, MaxLag: b.config.ReplicaMaxLag, CatchUpBytesPerSec: b.config.CatchUpBytesPerSec,
	}
}

// Addr is the address of the broker's first listener for Kafka clients.
func (b *Broker) Addr() string { return b.server.Listeners[0].Addr().String() }

// HTTPAddr is the address of the HTTP listener, or empty if there is none.
func (b *Broker) HTTPAddr() string { return b.monitor.Addr() }

// peerAddress is empty on a node that takes no peers.
func (b *Broker) peerAddress() string {
	if b.peerListener == nil {
		return ""
	}
	return cmp.Or(b.config.PeerAdvertise, b.config.Peers[b.config.NodeID],
		server.BoundAddress(b.config.PeerListen, b.peerListener.Addr(), hostname))
}

func hostname() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}

// describeSelf is this node as it registers, with the addresses that other nodes give to clients.
func (b *Broker) describeSelf() metadata.Node {
	advertised := func(l *server.Listener) string {
		return cmp.Or(l.Advertised, server.BoundAddress(l.Address, l.Addr(), func() string {
			host, _, _ := net.SplitHostPort(b.peerAddress())
			return cmp.Or(host, hostname())
		}))
	}
	listeners := b.server.Listeners
	main := max(0, slices.IndexFunc(listeners, func(l *server.Listener) bool { return l.Name == metadata.DefaultListener }))
	n := metadata.Node{
		Member: b.storage.Self, Peer: b.peerAddress(), Client: advertised(listeners[main]), Rack: b.config.Rack,
		Versions: membership.Supported,
	}
	if !listeners.OnlyDefault() {
		n.Listeners = listeners.Format(advertised)
	}
	return n
}
