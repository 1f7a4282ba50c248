package transport

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"millrace/internal/tlsconn"
	"millrace/internal/vfs"
)

// Security is how nodes authenticate each other, before either says hello. The zero value trusts everyone.
type Security struct {
	TLS TLS // may be nil
	// Secrets, if not nil, gives at least one. This node proves the first, and accepts a proof of any.
	// Nothing after the hellos is signed or encrypted, so files still go by sendfile.
	Secrets func() [][]byte
	Modes   Modes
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
	if s.TLS != nil && s.Modes.TLS != Accept {
		socket, err = s.callTLS(ctx, socket.(*net.TCPConn), address)
		if err != nil {
			return nil, err
		}
	}
	l := newLink(socket)
	if s.Secrets == nil || s.Modes.Secret == Accept {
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

func (s Security) callTLS(ctx context.Context, socket *net.TCPConn, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address) // it has been dialled
	conn, err := s.TLS.Call(ctx, socket, host)
	// A node without TLS answers with a refusal, whose frame begins with the id zero.
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.RecordHeader == [5]byte{} {
		return nil, tlsMechanism.lacking()
	}
	if err != nil {
		return nil, fmt.Errorf("TLS failed (%w); every node needs peer.security.protocol=SSL and a certificate that the others trust", err)
	}
	return conn, nil
}

// explainDistrust adds how to change certificate authorities, if either end has refused the other's certificate.
// Under TLS 1.3 a caller learns that only from its first read after the handshake.
func explainDistrust(err error) error {
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err)
	op, _ := errors.AsType[*net.OpError](err) // crypto/tls exports no type for an alert that it has received
	if unknown || op != nil && op.Op == "remote error" {
		return fmt.Errorf("%w. To change authorities, add the new one to every node's trust store "+
			"before any node has a certificate from it, and remove the old one last", err)
	}
	return err
}

// incoming is a call that the node's modes let in, before the hellos.
type incoming struct {
	*link
	usedTLS, usedSecret bool
}

// checkCallBack is mechanism.checkCallBack for both mechanisms.
func (in incoming) checkCallBack(own, caller Modes) *Refusal {
	return cmp.Or(
		tlsMechanism.checkCallBack(own.TLS, caller.TLS, in.usedTLS),
		secretMechanism.checkCallBack(own.Secret, caller.Secret, in.usedSecret))
}

// accept checks whatever a caller offers, even if the node's modes would let it in with less.
func (s Security) accept(ctx context.Context, socket *net.TCPConn, self NodeID, requireBound bool) (in incoming, err error) {
	in.usedTLS, err = tlsconn.Begins(socket)
	if err != nil {
		return in, err
	}
	var conn net.Conn = socket
	if in.usedTLS && s.TLS != nil {
		conn, err = s.TLS.Accept(ctx, socket) // the socket's deadline bounds it
		if err != nil {
			return in, explainDistrust(err)
		}
	}
	in.link = newLink(conn)
	// This also reads what has arrived. Closing a socket with unread bytes resets it, and may lose a refusal.
	prefix, err := in.reader.Peek(prefixBytes)
	if err != nil {
		return in, err
	}
	kind := Kind(prefix[8])
	in.usedSecret = kind == kindChallenge
	switch {
	case in.usedTLS && s.TLS == nil:
		return in, in.reject(tlsMechanism.lacking())
	case kind != kindHello && kind != kindChallenge:
		return in, errNotPeer
	case !in.usedTLS && s.TLS != nil && s.Modes.TLS == Require:
		return in, in.reject(tlsMechanism.required())
	case in.usedSecret && s.Secrets == nil:
		return in, in.reject(secretMechanism.lacking())
	case !in.usedSecret && s.Secrets != nil && s.Modes.Secret == Require:
		return in, in.reject(secretMechanism.required())
	case in.usedSecret:
		return in, s.checkProof(in.link, self, requireBound)
	}
	return in, nil
}

const differentSecrets = "the nodes have different secrets; give each the same peer.secret.file. To change it, add the new " +
	"secret as a line of its own on every node before it is the first line on any, and remove the old one last"

// checkProof checks a caller's proof of the secret, and only then gives its own. With a proof in hand, anyone could
// guess at the secret offline.
func (s Security) checkProof(l *link, self NodeID, requireBound bool) (err error) {
	t := transcript{calleeNonce: newNonce(NoNode, rand.Text())}
	if t.channel, err = channelBinding(l.socket); err != nil {
		return err
	}
	if t.callerNonce, err = l.receiveChallenge(); err != nil {
		return err
	}
	answer, err := l.challenge(t.calleeNonce)
	if err != nil {
		return err
	}
	secret := t.provenSecret(s.Secrets(), answer)
	to, bound := parseNonce(t.callerNonce)
	switch {
	case secret == nil:
		return l.reject(refuse(Unauthenticated, differentSecrets))
	case requireBound && !bound:
		return l.reject(refuse(Unauthenticated, unboundRefusal))
	case to != NoNode && to != self:
		return l.reject(refuse(Misdirected, "the node that answers is not node %d; correct --peers or --node-id", to))
	}
	l.sendKey, l.receiveKey = t.helloKey(secret, calleeRole), t.helloKey(secret, callerRole)
	return l.send(0, kindChallenge, t.proof(secret, calleeRole), vfs.Range{})
}

// reject sends a refusal that tells the caller nothing of this node or its cluster.
func (l *link) reject(refusal *Refusal) error {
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
	// The other end has proven nothing, so its refusal must not count as that of a cluster.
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
		if p.registered == "" {
			continue
		}
		if !p.binds {
			return false
		}
		members++
	}
	return members > 0
}
