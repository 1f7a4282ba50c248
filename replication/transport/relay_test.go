package transport

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"

	"millrace/internal/vfs"
	"millrace/replication/membership"
)

// anyCertificate is TLS that trusts everyone, as an authority that also vouches for clients nearly does.
type anyCertificate struct{ config *tls.Config }

func newAnyCertificate(t *testing.T) anyCertificate {
	public, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	der, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), public, key)
	must(t, err)
	return anyCertificate{&tls.Config{
		Certificates:       []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		InsecureSkipVerify: true,
	}}
}

func (a anyCertificate) Accept(ctx context.Context, socket *net.TCPConn) (TLSConn, error) {
	conn := tls.Server(socket, a.config)
	return conn, conn.HandshakeContext(ctx)
}

func (a anyCertificate) Call(ctx context.Context, socket *net.TCPConn, _ string) (TLSConn, error) {
	conn := tls.Client(socket, a.config)
	return conn, conn.HandshakeContext(ctx)
}

// relay holds an address and no secret. It passes one connection's frames on to a node, the caller's
// through change. wait gives all that the node has answered.
func relay(t *testing.T, to *node, config *tls.Config, change func([]byte) []byte) (address string, wait func() []byte) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	far, err := net.Dial("tcp", to.options.Address)
	must(t, err)
	if config != nil {
		listener, far = tls.NewListener(listener, config), tls.Client(far, config)
	}
	pass := func(from, to *link, change func([]byte) []byte) {
		defer to.socket.Close()
		for f, err := from.receive(maxHelloBytes); err == nil; f, err = from.receive(maxHelloBytes) {
			_ = to.send(f.id, f.kind, change(f.head), vfs.Range{})
		}
	}
	var answered []byte
	var both sync.WaitGroup
	both.Go(func() {
		defer listener.Close()
		if near, err := listener.Accept(); err == nil {
			caller, callee := newLink(near), newLink(far)
			both.Go(func() { pass(caller, callee, change) })
			pass(callee, caller, func(head []byte) []byte { answered = append(answered, head...); return head })
		}
	})
	return listener.Addr().String(), func() []byte { both.Wait(); return answered }
}

func replacing(old, with string) func([]byte) []byte {
	return func(head []byte) []byte { return bytes.ReplaceAll(head, []byte(old), []byte(with)) }
}

func TestARelayedProofOpensNothing(t *testing.T) {
	t.Parallel()
	certificate := newAnyCertificate(t)
	for name, c := range map[string]struct {
		lane     Lane
		to       NodeID
		tls      *tls.Config
		change   func([]byte) []byte
		admitted bool
	}{
		"a plain proxy":            {Live, 2, nil, bytes.Clone, true},
		"to another node":          {Live, 3, nil, bytes.Clone, false},
		"readdressed in the hello": {Live, 3, nil, replacing(`"to":3`, `"to":2`), false},
		"readdressed in the nonce": {Live, 3, nil, replacing("bound 3", "bound 2"), false},
		"as another node":          {Live, 2, nil, replacing(`"1/a"`, `"4/a"`), false},
		"a greeting made a lane":   {greeting, NoNode, nil, replacing(`"lane":4`, `"lane":1`), false},
		"as an older release":      {Live, 2, nil, replacing("bound ", ""), false},
		"into another TLS session": {Live, 2, certificate.config, bytes.Clone, false},
	} {
		secure := func(o *Options) {
			knowing("a")(o)
			if c.tls != nil {
				o.Security.TLS = certificate
			}
		}
		caller, callee := open(t, 1, "private", secure), open(t, 2, "private", secure)
		_, err := caller.Greet(t.Context(), callee.options.Address, 2)
		must(t, err)
		address, wait := relay(t, callee, c.tls, c.change)
		l, _, err := caller.dial(t.Context(), address, c.lane, c.to)
		if err == nil {
			l.socket.Close()
		}
		if told := bytes.Contains(wait(), []byte("private")); told != c.admitted || (err == nil) != c.admitted {
			t.Errorf("%s: the node said hello: %v; the caller got %v", name, told, err)
		}
	}
}

// greetUnbound proves the secret "a" as the first releases do.
func greetUnbound(t *testing.T, to *node) error {
	socket, err := net.Dial("tcp", to.options.Address)
	must(t, err)
	defer socket.Close()
	l, own := newLink(socket), []byte("NONCE")
	theirs, err := l.challenge(own)
	must(t, err)
	mac := hmac.New(sha256.New, []byte("a"))
	_, _ = fmt.Fprintf(mac, "millrace peer caller %x %x", own, theirs)
	if _, err := l.challenge(mac.Sum(nil)); err != nil {
		return err
	}
	must(t, l.sendHello(Hello{Versions: membership.Supported, Member: Member{Node: 3, Directory: "a"}, Lane: greeting, To: NoNode}))
	_, err = l.receiveHello()
	return err
}

func TestAnUnboundProofIsRefusedOnceEveryPeerBinds(t *testing.T) {
	t.Parallel()
	a, b := pair(t, knowing("a"))
	a.SetAddresses(map[NodeID]string{2: b.options.Address, 3: b.options.Address}) // node 3 has yet to be seen
	must(t, greetUnbound(t, a))
	a.SetAddresses(map[NodeID]string{2: b.options.Address})
	if refusal, _ := errors.AsType[*Refusal](greetUnbound(t, a)); refusal == nil || refusal.Reason != Unauthenticated {
		t.Errorf("the older proof got %v", refusal)
	}
}
