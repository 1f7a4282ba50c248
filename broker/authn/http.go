package authn

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker/auth"
	"millrace/broker/config"
	"millrace/internal/tlsconn"
)

// HTTP authenticates the requests to an HTTP server. Every request that reaches its handler has an auth.Identity in its context.
//
// On a secured port it answers /healthz and /readyz itself, to anyone and with a status alone, even
// without TLS: probes seldom have credentials or an authority's certificate.
type HTTP struct {
	authenticator *Authenticator
	required      bool // clients must present a certificate
	options       HTTPOptions
}

// HTTPOptions configure OpenHTTP.
type HTTPOptions struct {
	Users         *Users
	Logins        *Logins // tracks those of the requests in progress
	Ready         func() error
	Timeout       time.Duration // of a TLS handshake
	FailureDelay  time.Duration
	Logger        zerolog.Logger
	SampledLogger zerolog.Logger // rate-limited, for events that clients can cause at will
}

// OpenHTTP is OpenAuthenticator for the HTTP port.
func OpenHTTP(ctx context.Context, l config.Listener, options HTTPOptions) (h *HTTP, err error) {
	h = &HTTP{options: options, required: l.Protocol.HasTLS() && l.TLS.ClientAuth == config.ClientAuthRequired}
	if h.required {
		l.TLS.ClientAuth = config.ClientAuthRequested // probes have no certificate, so checkTLS enforces it per request
	}
	if l.Protocol.HasSASL() && slices.Equal(l.SASL.Mechanisms, []string{config.GSSAPI}) {
		options.Logger.Warn().Msg("the HTTP port takes no Kerberos tickets, so nobody can reach the console or the metrics; " +
			"set listener.name.http.sasl.enabled.mechanisms=SCRAM-SHA-512")
	}
	h.authenticator, err = OpenAuthenticator(ctx, l, options.Users, options.Logger)
	return h, err
}

// Authenticator returns the port's Authenticator.
func (h *HTTP) Authenticator() *Authenticator { return h.authenticator }

type connKey struct{}

// Wrap wraps the server's handler, and returns the listener to serve.
func (h *HTTP) Wrap(server *http.Server, listener net.Listener) net.Listener {
	next := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.serve(w, r, next) })
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, conn)
	}
	if h.authenticator.Certificates == nil {
		return listener
	}
	return optionalTLSListener{listener, h}
}

func (h *HTTP) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if h.authenticator.Protocol != config.Plaintext && (r.URL.Path == "/healthz" || r.URL.Path == "/readyz") {
		h.probe(w, r)
		return
	}
	who, state := auth.Identity{Principal: auth.Anonymous}, r.TLS
	who.Host, _, _ = net.SplitHostPort(r.RemoteAddr) // the server wrote it
	var logins []*Login
	socket, _ := r.Context().Value(connKey{}).(net.Conn)
	if conn, ok := socket.(*optionalTLSConn); ok {
		if !h.checkTLS(w, conn) {
			return
		}
		socket, state = conn.Conn, conn.state
		if conn.login != nil {
			logins = append(logins, conn.login)
		}
	}
	if h.authenticator.Protocol.HasSASL() {
		if h.isSignOut(r) {
			h.signOut(w, r)
			return
		}
		login, err := h.login(r)
		if err != nil {
			h.refuse(w, r, err)
			return
		}
		logins = append(logins, login)
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	for _, login := range logins {
		who.Principal = login.Principal
		release := h.options.Logins.Track(login, func(why error) {
			h.options.SampledLogger.Info().Err(why).Str("client", r.RemoteAddr).
				Str("principal", string(login.Principal)).Msg("closing a connection")
			_ = socket.Close() // first, since a cancelled handler may still write what it has
			cancel()
		})
		defer release()
	}
	admitted := r.WithContext(auth.With(ctx, who))
	admitted.TLS = state
	next.ServeHTTP(w, admitted)
}

// checkTLS reports whether a request may go on, and otherwise answers it.
func (h *HTTP) checkTLS(w http.ResponseWriter, conn *optionalTLSConn) bool {
	switch {
	case conn.state == nil:
		http.Error(w, "this port needs TLS; use https://", http.StatusBadRequest)
	case conn.login == nil && h.required:
		http.Error(w, "this port needs a client certificate", http.StatusForbidden)
	case conn.login != nil && conn.login.revoked(time.Now()) != nil:
		w.Header().Set("Connection", "close")
		http.Error(w, "the client certificate has expired, or its authority is no longer trusted", http.StatusForbidden)
	default:
		return true
	}
	return false
}

func (h *HTTP) probe(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if r.URL.Path == "/readyz" && h.options.Ready() != nil {
		http.Error(w, "not ready", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n") // the prober may have gone
}

var errNoCredentials = errors.New("this port needs credentials")

func (h *HTTP) login(r *http.Request) (*Login, error) {
	if hasSignedOut(r) {
		return nil, errSignedOut
	}
	if name, password, ok := r.BasicAuth(); ok && h.authenticator.takesPasswords() {
		return h.checkPassword(r.Context(), basicAttempts(name, password))
	}
	if token := bearerToken(r.Header.Get("Authorization")); token != "" && h.authenticator.tokens != nil {
		return h.authenticator.tokens.check(context.WithoutCancel(r.Context()), token) // others wait for the same fetch of keys
	}
	return nil, errNoCredentials
}

// checkPassword admits whoever could log in by some mechanism of the Kafka listener.
func (h *HTTP) checkPassword(ctx context.Context, attempts []attempt) (*Login, error) {
	a := h.authenticator
	if a.jaasUsers != nil {
		login, err := a.jaasUsers.check(attempts...)
		if err == nil || !a.offers(ScramMechanisms...) {
			return login, err
		}
	}
	return a.users.check(ctx, attempts...)
}

// maxNameColons bounds the hashes that one request costs. An ARN has five colons.
const maxNameColons = 8

// basicAttempts returns each way to split the credentials into a name and a password. Basic authentication joins the
// two with a colon, and a name may contain colons itself.
func basicAttempts(name, password string) []attempt {
	attempts := []attempt{{name, password}}
	for range maxNameColons {
		more, rest, found := strings.Cut(password, ":")
		if !found {
			break
		}
		name, password = name+":"+more, rest
		attempts = append(attempts, attempt{name, password})
	}
	return attempts
}

func (h *HTTP) refuse(w http.ResponseWriter, r *http.Request, err error) {
	if !errors.Is(err, errNoCredentials) && !errors.Is(err, errSignedOut) { // a browser always tries without them first
		h.options.SampledLogger.Warn().Err(err).Str("client", r.RemoteAddr).Str("listener", h.authenticator.Name).Msg("authentication failed")
		select {
		case <-time.After(h.options.FailureDelay):
		case <-r.Context().Done():
		}
	}
	// A browser would hold a call of the console's for a login prompt, and the page could not say what has happened.
	prompts := r.Header.Get(auth.ConsoleHeader) == "" || errors.Is(err, errNoCredentials)
	if h.authenticator.takesPasswords() && prompts {
		w.Header().Add("WWW-Authenticate", `Basic realm="Millrace", charset="UTF-8"`)
	}
	if h.authenticator.tokens != nil {
		w.Header().Add("WWW-Authenticate", `Bearer realm="Millrace"`)
	}
	http.Error(w, Public(err), http.StatusUnauthorized)
}

type optionalTLSListener struct {
	net.Listener
	h *HTTP
}

func (l optionalTLSListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &optionalTLSConn{Conn: socket}
	c.stream = sync.OnceValues(func() (net.Conn, error) { return c.choose(l.h) })
	return c, nil
}

// optionalTLSConn is TLS or plain, as its first byte says. The server's first read decides, on the
// connection's own goroutine and under the server's deadline.
type optionalTLSConn struct {
	net.Conn
	stream    func() (net.Conn, error)
	encrypted atomic.Pointer[tlsconn.Conn]
	login     *Login // nil without a client certificate
	state     *tls.ConnectionState
}

func (c *optionalTLSConn) choose(h *HTTP) (net.Conn, error) {
	socket := c.Conn.(*net.TCPConn)
	encrypted, err := tlsconn.Begins(socket)
	if err != nil || !encrypted {
		return socket, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), h.options.Timeout)
	defer cancel()
	conn, who, err := h.authenticator.Certificates.Accept(ctx, socket)
	if err != nil {
		h.options.SampledLogger.Warn().Err(err).Stringer("client", socket.RemoteAddr()).Str("listener", h.authenticator.Name).Msg("TLS failed")
		return nil, err
	}
	c.login, c.state = h.authenticator.Certificates.Login(conn, who), new(conn.ConnectionState())
	c.encrypted.Store(conn)
	return conn, nil
}

func (c *optionalTLSConn) Read(p []byte) (int, error) {
	stream, err := c.stream()
	if err != nil {
		return 0, err
	}
	return stream.Read(p)
}

func (c *optionalTLSConn) Write(p []byte) (int, error) {
	stream, err := c.stream()
	if err != nil {
		return 0, err
	}
	return stream.Write(p)
}

func (c *optionalTLSConn) Close() error {
	if conn := c.encrypted.Load(); conn != nil {
		return conn.Close()
	}
	return c.Conn.Close()
}
