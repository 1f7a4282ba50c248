package authn

import (
	"crypto/tls"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"millrace/broker/config"
	"millrace/test/rig"
)

// connectedPair is both ends of a loopback connection.
func connectedPair(t *testing.T) (near, far *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	near, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	must(t, err)
	t.Cleanup(func() { _ = near.Close() })
	far, err = listener.AcceptTCP()
	must(t, err)
	t.Cleanup(func() { _ = far.Close() })
	return near, far
}

// handshake gives the suite that was agreed, or else why either end refused.
func handshake(t *testing.T, server, client config.TLS, host string) string {
	t.Helper()
	authenticator, err := OpenAuthenticator(t.Context(), config.Listener{Protocol: config.SSL, Auth: config.Auth{TLS: server}}, nil, zerolog.Nop())
	if err != nil {
		return err.Error()
	}
	caller, err := OpenCertificates(client, zerolog.Nop())
	must(t, err)
	near, far := connectedPair(t)

	var accepting sync.WaitGroup
	var refusal error
	accepting.Go(func() { _, _, refusal = authenticator.Certificates.Accept(t.Context(), far) })
	conn, _, err := caller.Call(t.Context(), near, host)
	accepting.Wait()
	switch {
	case err != nil:
		return "caller: " + err.Error()
	case refusal != nil:
		return "server: " + refusal.Error()
	}
	return tls.CipherSuiteName(conn.ConnectionState().CipherSuite)
}

func bothEnds(t *testing.T) (server, client config.TLS) {
	authority, err := rig.NewAuthority(t.TempDir(), "ca")
	must(t, err)
	server.ChainFile, err = authority.Issue("broker")
	must(t, err)
	return server, config.TLS{TrustFile: authority.File, CheckHost: true}
}

func TestOnlyListedCipherSuitesAreAgreed(t *testing.T) {
	const (
		strong12, other12 = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
		strong13, all13   = "TLS_AES_256_GCM_SHA384", "TLS_AES_128_GCM_SHA256 TLS_AES_256_GCM_SHA384 TLS_CHACHA20_POLY1305_SHA256"
	)
	server, client := bothEnds(t)
	for _, c := range []struct{ server, versions, client, want string }{
		{strong12, "", "", strong12},
		{"", "", strong12, strong12},
		{strong12 + " " + strong13, "TLSv1.2", "", strong12},
		{strong12, "", other12, "caller: remote error: tls: handshake failure"},
		{all13, "", strong12, "caller: remote error: tls: protocol version not supported"},
		{all13, "", "", "TLS_"},
		{"", "", strong13, "caller: TLS_"}, // was agreed, and is not listed
		{strong12 + " " + strong13, "", "", "listener : ssl.cipher.suites lacks TLS_AES_128_GCM_SHA256"},
		{strong12, "TLSv1.3", "", "listener : ssl.cipher.suites has none for the versions"},
	} {
		server.CipherSuites, server.Versions, client.CipherSuites = strings.Fields(c.server), strings.Fields(c.versions), strings.Fields(c.client)
		for _, client.CheckHost = range []bool{true, false} {
			if got := handshake(t, server, client, "localhost"); !strings.HasPrefix(got, c.want) {
				t.Errorf("%+v: got %q", c, got)
			}
		}
	}
}

func TestWithoutTheHostCheckTheAuthorityIsStillChecked(t *testing.T) {
	server, client := bothEnds(t)
	stranger, _ := bothEnds(t)
	const unnamed = "elsewhere.example" // it is never dialled
	if got := handshake(t, server, client, unnamed); !strings.Contains(got, "not "+unnamed) {
		t.Errorf("with the check: %s", got)
	}
	client.CheckHost = false
	if got := handshake(t, server, client, unnamed); !strings.HasPrefix(got, "TLS_") {
		t.Errorf("without the check: %s", got)
	}
	if got := handshake(t, stranger, client, unnamed); !strings.Contains(got, "unknown authority") {
		t.Errorf("with another authority's certificate: %s", got)
	}
}
