package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/authn"
	"millrace/internal/vfs"
	"millrace/protocol"
)

// login is where a connection stands with SASL. Only number and revoked are used on a listener without.
type login struct {
	number    uint64      // tells the connection from all others; 0 for a relayed request
	deadline  *time.Timer // set until the first login
	mechanism string
	proven    *authn.Login // nil until then
	release   func()       // stops the tracking of proven
	revoked   atomic.Bool
}

// replace ends the tracking of the last SASL login, and begins that of the next, unless it is nil.
func (l *login) replace(next *authn.Login, track func(*authn.Login) (release func())) {
	if l.release != nil {
		l.release()
	}
	l.proven, l.release = next, nil
	if next != nil {
		l.release = track(next)
	}
}

// expires is zero for never.
func (l *login) expires() time.Time {
	if l.proven == nil {
		return time.Time{}
	}
	return l.proven.Expires
}

// limitWait shortens a long poll that would outlast the login.
func (l *login) limitWait(millis int32, now time.Time) int32 {
	if l.expires().IsZero() {
		return millis
	}
	return int32(min(int64(millis), max(0, l.expires().Sub(now).Milliseconds())))
}

// track closes the connection once a login is revoked.
func (c *conn) track(l *authn.Login) (release func()) {
	return c.conns.logins.Track(l, func(why error) {
		c.login.revoked.Store(true) // for the requests that have been read ahead
		c.noisy.Info().Err(why).Stringer("client", c.tcp.RemoteAddr()).
			Str("principal", string(l.Principal)).Msg("closing a connection")
		_ = c.tcp.Close()
	})
}

// errTurnedAway ends a connection whose failure has been logged.
var errTurnedAway = errors.New("the client is not authenticated")

func (c *conn) turnAway(message string, why error) error {
	if c.ctx.Err() == nil {
		c.noisy.Warn().Err(why).Stringer("client", c.socket.RemoteAddr()).Str("listener", c.door.Name).Msg(message)
	}
	return errTurnedAway
}

// serveSecurely shakes hands if the listener has TLS, and then serves requests.
func (c *conn) serveSecurely() {
	socket := c.socket.(*net.TCPConn)
	if c.door.Certificates == nil {
		c.socket = vfs.Prompt(socket)
	} else {
		ctx, cancel := context.WithTimeout(c.ctx, c.config.Security.LoginTimeout)
		encrypted, who, err := c.door.Certificates.Accept(ctx, socket)
		if cancel(); err != nil {
			if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) { // as from a port's health check
				_ = c.turnAway("TLS failed", err)
			}
			return
		}
		defer func() { _ = encrypted.Close() }()
		c.socket, c.who.Principal = encrypted, who
		if certificate := c.door.Certificates.Login(encrypted, who); certificate != nil {
			release := c.track(certificate)
			defer release()
		}
	}
	if c.door.Protocol.HasSASL() {
		c.login.deadline = c.limitLogin()
		defer c.login.deadline.Stop()
		defer c.login.replace(nil, nil)
	}
	c.serve()
}

func (c *conn) limitLogin() *time.Timer {
	return time.AfterFunc(c.config.Security.LoginTimeout, func() {
		_ = c.turnAway("authentication failed", errors.New("the client did not log in within connection.authentication.timeout.ms"))
		_ = c.socket.Close()
	})
}

// checkLogin decides from its header alone whether a client may send a request yet, or still.
func (c *conn) checkLogin(h protocol.Header) error {
	var why error
	switch first := c.login.deadline != nil; {
	case c.login.revoked.Load():
		return errTurnedAway
	case h.Key == kmsg.SASLHandshake || first && h.Key == kmsg.ApiVersions:
		if first && h.Size > c.door.SASL.MaxBytes {
			why = c.tooLargeForLogin(h.Size)
		}
	case first:
		why = fmt.Errorf("a %s request came before authentication; set security.protocol=%s", h.Key.Name(), c.door.Protocol)
	case !c.login.expires().IsZero() && time.Now().After(c.login.expires()):
		why = fmt.Errorf("the login of %s has expired, and the client did not repeat it", c.who.Principal)
	}
	if why != nil {
		return c.turnAway("closing a connection", why)
	}
	return nil
}

func (c *conn) tooLargeForLogin(size int) error {
	return fmt.Errorf("a frame of %d bytes came before authentication; sasl.server.max.receive.size is %d", size, c.door.SASL.MaxBytes)
}

// saslHandshake also serves the exchange that follows, during which no other request may come.
func (c *conn) saslHandshake(request *kmsg.SASLHandshakeRequest) error {
	response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
	if !c.door.Protocol.HasSASL() {
		_ = c.turnAway("authentication failed", fmt.Errorf("the client asks for SASL, and the listener has none; set security.protocol=%s", c.door.Protocol))
		response.ErrorCode = kerr.IllegalSaslState.Code
		return c.write(c.request.CorrelationID, response)
	}
	response.SupportedMechanisms = c.door.SASL.Mechanisms
	exchange := c.door.Begin(request.Mechanism)
	if exchange == nil {
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		err := c.turnAway("authentication failed", fmt.Errorf("the client asks for %.40q, and sasl.enabled.mechanisms has %v", request.Mechanism, response.SupportedMechanisms))
		return errors.Join(err, c.write(c.request.CorrelationID, response))
	}
	if c.login.deadline == nil {
		defer c.limitLogin().Stop()
	}
	err := c.write(c.request.CorrelationID, response)
	for done := false; err == nil && !done; {
		done, err = c.saslStep(request, exchange)
	}
	return err
}

func (c *conn) saslStep(handshake *kmsg.SASLHandshakeRequest, exchange authn.Exchange) (done bool, _ error) {
	read := c.readAuthenticate
	if handshake.Version == 0 {
		read = c.readBareToken
	}
	message, answer, err := read()
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, c.config.Security.LoginTimeout)
	defer cancel()
	reply, proven, err := exchange(ctx, message)
	response := kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(reply)}
	if err == nil && proven != nil {
		response.SessionLifetimeMillis, err = c.logIn(handshake.Mechanism, proven)
	}
	if err == nil {
		return proven != nil, answer(response)
	}
	if ctx.Err() != nil { // a client gives up for good if it is told that its password is wrong
		return false, ctx.Err()
	}
	turnedAway := c.turnAway("authentication failed", err)
	select {
	case <-time.After(c.config.Security.FailureDelay):
	case <-c.ctx.Done():
	}
	return false, errors.Join(turnedAway, answer(kmsg.SASLAuthenticateResponse{
		ErrorCode: kerr.SaslAuthenticationFailed.Code, ErrorMessage: new("Authentication failed: " + authn.Public(err)), SASLAuthBytes: []byte{},
	}))
}

// logIn returns for how many milliseconds, or 0 for ever.
func (c *conn) logIn(mechanism string, proven *authn.Login) (int64, error) {
	if c.login.deadline != nil {
		c.login.deadline.Stop()
	} else if mechanism != c.login.mechanism || proven.Principal != c.who.Principal {
		return 0, fmt.Errorf("a connection of %s by %s cannot change its user or mechanism", c.who.Principal, c.login.mechanism)
	}
	now, expires := time.Now(), proven.Expires
	if limit := c.door.SASL.MaxSession; limit > 0 && (expires.IsZero() || expires.Sub(now) > limit) {
		expires = now.Add(limit)
	}
	proven.Expires = expires
	c.who.Principal, c.login.mechanism, c.login.deadline = proven.Principal, mechanism, nil
	c.login.replace(proven, c.track)
	if expires.IsZero() {
		return 0, nil
	}
	return max(1, expires.Sub(now).Milliseconds()), nil
}

// saslAnswer sends the reply to one SASL message.
type saslAnswer func(kmsg.SASLAuthenticateResponse) error

func (c *conn) readAuthenticate() (string, saslAnswer, error) {
	h, err := c.reader.ReadHeader()
	switch {
	case err != nil:
		return "", nil, err
	case h.Key != kmsg.SASLAuthenticate || h.Version < 0 || h.Version > newestAuthenticate:
		return "", nil, c.turnAway("authentication failed", fmt.Errorf("%s v%d came in place of SaslAuthenticate", h.Key.Name(), h.Version))
	case h.Size > c.door.SASL.MaxBytes:
		return "", nil, c.turnAway("authentication failed", c.tooLargeForLogin(h.Size))
	}
	frame, err := c.reader.ReadBody(h)
	if err != nil {
		return "", nil, err
	}
	defer frame.Release()
	request, err := frame.Decode()
	if err != nil {
		return "", nil, err
	}
	return string(request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes), func(response kmsg.SASLAuthenticateResponse) error {
		response.Version = h.Version
		return c.write(h.CorrelationID, &response)
	}, nil
}

// readBareToken follows version 0 of the handshake, which has no way to tell a client of a failure.
func (c *conn) readBareToken() (string, saslAnswer, error) {
	token, err := c.reader.ReadToken(c.door.SASL.MaxBytes)
	return string(token), func(response kmsg.SASLAuthenticateResponse) error {
		if response.ErrorCode != 0 {
			return nil
		}
		return protocol.WriteToken(c.socket, response.SASLAuthBytes)
	}, err
}

const newestAuthenticate = 2

// saslAuthenticate answers only one that follows no handshake.
func (c *conn) saslAuthenticate(_ *kmsg.SASLAuthenticateRequest, response *kmsg.SASLAuthenticateResponse) {
	response.ErrorCode, response.ErrorMessage = describe(protocol.Errorf(kerr.IllegalSaslState, "SaslAuthenticate must follow SaslHandshake, on a listener with SASL"))
	response.SASLAuthBytes = []byte{}
}
