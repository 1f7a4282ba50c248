package transport

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"millrace/internal/vfs"
)

// Security is how nodes authenticate each other, before either says hello. The zero value trusts everyone.
type Security struct {
	TLS TLS // may be nil
	// Secrets, if not nil, gives at least one. A caller proves the first, and may prove any.
	// Nothing after the hellos is signed or encrypted, so files still go by sendfile.
	Secrets func() [][]byte
}

// TLS authenticates both ends of a connection.
type TLS interface {
	Accept(context.Context, *net.TCPConn) (TLSConn, error)
	Call(ctx context.Context, socket *net.TCPConn, host string) (TLSConn, error)
}

// TLSConn is a connection whose TLS handshake is done.
type TLSConn interface {
	net.Conn
	ConnectionState() tls.ConnectionState
}

// channelBinding is the tls-exporter value of RFC 9266, which only the two ends of one TLS session share.
func channelBinding(socket net.Conn) ([]byte, error) {
	conn, encrypted := socket.(TLSConn)
	if !encrypted {
		return nil, nil
	}
	state := conn.ConnectionState()
	return state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32)
}

const unboundRefusal = "a node of an older release proves peer.secret.file in a way that can be relayed, " +
	"and that is refused once all nodes have been upgraded; upgrade it"

// call returns the link on which to say hello to a node, which may be NoNode.
func (s Security) call(ctx context.Context, socket net.Conn, address string, to NodeID, requireBound bool) (_ *link, err error) {
	if s.TLS != nil {
		host, _, _ := net.SplitHostPort(address) // it has been dialled
		if socket, err = s.TLS.Call(ctx, socket.(*net.TCPConn), host); err != nil {
			return nil, fmt.Errorf("TLS failed (%w); every node needs peer.security.protocol=SSL and a certificate that the others trust", err)
		}
	}
	l := newLink(socket)
	if s.Secrets == nil {
		return l, nil
	}
	secret, t := s.Secrets()[0], transcript{callerNonce: newNonce(to, rand.Text())}
	if t.channel, err = channelBinding(socket); err != nil {
		return nil, err
	}
	if t.calleeNonce, err = l.challenge(t.callerNonce); err != nil {
		return nil, err
	}
	if requireBound && !t.bound() {
		return nil, errors.New(unboundRefusal)
	}
	answer, err := l.challenge(t.proof(secret, callerRole))
	if err != nil {
		return nil, err
	}
	if !hmac.Equal(answer, t.proof(secret, calleeRole)) {
		return nil, errors.New("the other end does not know the secret in peer.secret.file")
	}
	l.sendKey, l.receiveKey = t.helloKey(secret, callerRole), t.helloKey(secret, calleeRole)
	return l, nil
}

// accept proves nothing to a caller that has not, which could otherwise guess at the secret at leisure.
func (s Security) accept(ctx context.Context, socket net.Conn, self NodeID, requireBound bool) (_ *link, err error) {
	if s.TLS != nil {
		ctx, cancel := context.WithTimeout(ctx, helloTimeout)
		defer cancel()
		if socket, err = s.TLS.Accept(ctx, socket.(*net.TCPConn)); err != nil {
			return nil, err
		}
	}
	l := newLink(socket)
	if s.Secrets == nil {
		return l, nil
	}
	t := transcript{calleeNonce: newNonce(NoNode, rand.Text())}
	if t.channel, err = channelBinding(socket); err != nil {
		return nil, err
	}
	t.callerNonce, err = l.receiveChallenge()
	if errors.Is(err, errNoChallenge) {
		return nil, l.turnAway(Unauthenticated, "the nodes of this cluster prove a secret to each other; give each the same peer.secret.file")
	}
	if err != nil {
		return nil, err
	}
	answer, err := l.challenge(t.calleeNonce)
	if err != nil {
		return nil, err
	}
	secret := t.provenSecret(s.Secrets(), answer)
	to, bound := parseNonce(t.callerNonce)
	switch {
	case secret == nil:
		return nil, l.turnAway(Unauthenticated, "the nodes have different secrets; give each the same peer.secret.file")
	case requireBound && !bound:
		return nil, l.turnAway(Unauthenticated, unboundRefusal)
	case to != NoNode && to != self:
		return nil, l.turnAway(Misdirected, fmt.Sprintf("the node that answers is not node %d; correct --peers or --node-id", to))
	}
	l.sendKey, l.receiveKey = t.helloKey(secret, calleeRole), t.helloKey(secret, callerRole)
	return l, l.send(0, kindChallenge, t.proof(secret, calleeRole), vfs.Range{})
}

// turnAway tells the caller nothing of this node or its cluster.
func (l *link) turnAway(reason Reason, why string) error {
	refusal := &Refusal{reason, why}
	_ = l.sendHello(Hello{Refusal: refusal}) // the connection ends either way
	return refusal
}

var errNoChallenge = errors.New("the other end proves no secret")

func (l *link) challenge(data []byte) ([]byte, error) {
	if err := l.send(0, kindChallenge, data, vfs.Range{}); err != nil {
		return nil, err
	}
	return l.receiveChallenge()
}

func (l *link) receiveChallenge() ([]byte, error) {
	f, err := l.receive(maxHelloBytes)
	if err != nil {
		return nil, err
	}
	defer f.buf.Release()
	if f.kind == kindChallenge {
		return append([]byte(nil), f.head...), nil
	}
	h, err := decodeHello(f)
	if err != nil || h.Refusal == nil {
		return nil, errNoChallenge
	}
	// The other end has proven nothing, so its word must not count as that of a cluster.
	if h.Refusal.Reason != Misdirected {
		h.Refusal.Reason = Unauthenticated
	}
	return nil, h.Refusal
}

// peersBind reports whether the cluster has other nodes, and each has given a bound proof since this
// one started. From then on no unbound proof is given or taken.
func (m *Mesh) peersBind() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	members := 0
	for _, p := range m.mu.peers {
		if p.listed == "" {
			continue
		}
		if !p.binds {
			return false
		}
		members++
	}
	return members > 0
}
