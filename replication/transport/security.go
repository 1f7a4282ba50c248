package transport

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"

	"millrace/internal/vfs"
)

// Security is how nodes authenticate each other, before either says hello. The zero value trusts everyone.
type Security struct {
	TLS TLS // may be nil
	// Secrets, if not nil, gives at least one. A caller proves the first, and may prove any.
	// Nothing after the proof is signed or encrypted, so files still go by sendfile.
	Secrets func() [][]byte
}

// TLS authenticates both ends of a connection.
type TLS interface {
	Accept(context.Context, *net.TCPConn) (net.Conn, error)
	Call(ctx context.Context, socket *net.TCPConn, host string) (net.Conn, error)
}

// The two ends sign different texts, so that neither's proof can be sent back to it.
const (
	callerRole = "millrace peer caller"
	calleeRole = "millrace peer callee"
)

func proof(secret []byte, role string, callerNonce, calleeNonce []byte) []byte {
	mac := hmac.New(sha256.New, secret)
	_, _ = fmt.Fprintf(mac, "%s %x %x", role, callerNonce, calleeNonce) // a hash never fails
	return mac.Sum(nil)
}

// call returns the link on which to say hello.
func (s Security) call(ctx context.Context, socket net.Conn, address string) (_ *link, err error) {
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
	secret, own := s.Secrets()[0], []byte(rand.Text())
	theirs, err := l.challenge(own)
	if err != nil {
		return nil, err
	}
	answer, err := l.challenge(proof(secret, callerRole, own, theirs))
	if err == nil && !hmac.Equal(answer, proof(secret, calleeRole, own, theirs)) {
		err = errors.New("the other end does not know the secret in peer.secret.file")
	}
	return l, err
}

// accept proves nothing to a caller that has not, which could otherwise guess at the secret at leisure.
func (s Security) accept(ctx context.Context, socket net.Conn) (_ *link, err error) {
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
	theirs, err := l.receiveChallenge()
	if errors.Is(err, errNoChallenge) {
		return nil, l.turnAway("the nodes of this cluster prove a secret to each other; give each the same peer.secret.file")
	}
	if err != nil {
		return nil, err
	}
	own := []byte(rand.Text())
	answer, err := l.challenge(own)
	if err != nil {
		return nil, err
	}
	for _, secret := range s.Secrets() {
		if hmac.Equal(answer, proof(secret, callerRole, theirs, own)) {
			return l, l.send(0, kindChallenge, proof(secret, calleeRole, theirs, own), vfs.Range{})
		}
	}
	return nil, l.turnAway("the nodes have different secrets; give each the same peer.secret.file")
}

// turnAway tells the caller nothing of this node or its cluster.
func (l *link) turnAway(why string) error {
	refusal := &Refusal{Unauthenticated, why}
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
	if h, err := decodeHello(f); err == nil && h.Refusal != nil {
		return nil, h.Refusal
	}
	return nil, errNoChallenge
}
