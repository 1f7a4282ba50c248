package authn

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker/auth"
	"millrace/broker/config"
	"millrace/internal/tlsconn"
)

// Certificates are one end's key and the authorities that it trusts.
type Certificates struct {
	settings config.TLS
	rules    []rule
	base     *tls.Config // without the key and the authorities
	// The two are watched apart, so that a bad certificate does not keep a removed authority in force.
	own     *watched[[]tls.Certificate]
	trusted *watched[authorities]
}

// OpenCertificates takes settings with no key, for a client, and with no authorities, for the system's.
func OpenCertificates(settings config.TLS, logger zerolog.Logger) (c *Certificates, err error) {
	c = &Certificates{settings: settings, base: baseConfig(settings)}
	if c.rules, err = parseRules(settings.PrincipalRules); err != nil {
		return nil, fmt.Errorf("ssl.principal.mapping.rules: %w", err)
	}
	if c.base.MinVersion > c.base.MaxVersion {
		return nil, errors.New("ssl.cipher.suites has none for the versions in ssl.enabled.protocols")
	}
	c.own, err = watch(logger, c.parseOwn, nil, settings.ChainFile, settings.KeyFile)
	if err != nil {
		return nil, err
	}
	c.trusted, err = watch(logger, c.parseTrusted, new(noAuthorities()), settings.TrustFile)
	if err != nil {
		return nil, err
	}
	if settings.Key == "" {
		warnIfPublic(logger, cmp.Or(settings.KeyFile, settings.ChainFile))
	}
	for _, own := range c.own.last() {
		if time.Now().After(own.Leaf.NotAfter) {
			logger.Warn().Time("expired", own.Leaf.NotAfter).Str("file", settings.ChainFile).Msg("the certificate has expired, and clients will refuse it")
		}
	}
	return c, nil
}

// openServer refuses a list of suites under which it would agree on one with nearly every caller,
// only to turn the caller away.
func openServer(settings config.TLS, logger zerolog.Logger) (*Certificates, error) {
	made := baseConfig(settings)
	if made.MaxVersion == tls.VersionTLS13 && made.CipherSuites != nil && !slices.Contains(made.CipherSuites, tls.TLS_AES_128_GCM_SHA256) {
		return nil, errors.New("ssl.cipher.suites lacks TLS_AES_128_GCM_SHA256, which the broker cannot help preferring under TLS 1.3; add it, or list only suites of TLS 1.2")
	}
	return OpenCertificates(settings, logger)
}

func (c *Certificates) parseOwn(files [][]byte) ([]tls.Certificate, error) {
	s := c.settings
	hasChain, hasKey := s.ChainFile != "" || s.Chain != "", s.KeyFile != "" || s.Key != ""
	if !hasChain && !hasKey {
		return nil, nil
	}
	chainOrigin, keyOrigin := cmp.Or(s.ChainFile, "ssl.keystore.certificate.chain"), cmp.Or(s.KeyFile, "ssl.keystore.key")
	chain, err := readBlocks(chainOrigin, append([]byte(s.Chain), files[0]...))
	if err != nil {
		return nil, err
	}
	var key []*pem.Block
	if hasKey {
		key, err = readBlocks(keyOrigin, append([]byte(s.Key), files[1]...))
		if err != nil {
			return nil, err
		}
		chainOrigin += " with " + keyOrigin
	}
	own, err := keyPair(chain, append(key, chain...))
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", chainOrigin, err)
	}
	return []tls.Certificate{own}, nil
}

func (c *Certificates) parseTrusted(files [][]byte) (authorities, error) {
	s := c.settings
	if s.TrustFile == "" && s.Trust == "" {
		return authorities{}, nil
	}
	return parseAuthorities(cmp.Or(s.TrustFile, "ssl.truststore.certificates"), append([]byte(s.Trust), files[0]...))
}

// current is for one handshake, and has the files as they are now.
func (c *Certificates) current() *tls.Config {
	made, pool := c.base.Clone(), c.trusted.current().pool
	made.Certificates, made.RootCAs, made.ClientCAs = c.own.current(), pool, pool
	return made
}

func baseConfig(s config.TLS) *tls.Config {
	made := &tls.Config{
		MinVersion: tls.VersionTLS12, MaxVersion: tls.VersionTLS13, DynamicRecordSizingDisabled: true,
		SessionTicketsDisabled: true, // a resumed session would outlive a change of authorities
	}
	switch s.ClientAuth {
	case config.ClientAuthRequired:
		made.ClientAuth = tls.RequireAndVerifyClientCert
	case config.ClientAuthRequested:
		made.ClientAuth = tls.VerifyClientCertIfGiven
	}
	var served []uint16
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(s.CipherSuites, suite.Name) {
			made.CipherSuites, served = append(made.CipherSuites, suite.ID), append(served, suite.SupportedVersions...)
		}
	}
	off := func(name string, version uint16) bool {
		return len(s.Versions) > 0 && !slices.Contains(s.Versions, name) || served != nil && !slices.Contains(served, version)
	}
	if off("TLSv1.2", tls.VersionTLS12) {
		made.MinVersion = tls.VersionTLS13
	}
	if off("TLSv1.3", tls.VersionTLS13) {
		made.MaxVersion = tls.VersionTLS12
	}
	// Go does not let the suites of TLS 1.3 be chosen, so one that is not listed can only be refused.
	made.VerifyConnection = func(state tls.ConnectionState) error {
		if served != nil && !slices.Contains(made.CipherSuites, state.CipherSuite) {
			return fmt.Errorf("%s was agreed, which ssl.cipher.suites lacks", tls.CipherSuiteName(state.CipherSuite))
		}
		return nil
	}
	return made
}

var errNotTLS = errors.New("this is not TLS, and the port takes nothing else; a client needs security.protocol=SSL or SASL_SSL, and a node peer.security.protocol=SSL")

// Accept shakes hands with a caller, and says who that is: auth.Anonymous if it showed no certificate.
func (c *Certificates) Accept(ctx context.Context, socket *net.TCPConn) (*tlsconn.Conn, auth.Principal, error) {
	conn := tlsconn.Server(socket, c.current())
	who, err := c.shake(ctx, conn)
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		err = errNotTLS
	}
	return conn, who, err
}

// Call shakes hands with the host at the other end of socket, and says who that is.
func (c *Certificates) Call(ctx context.Context, socket *net.TCPConn, host string) (*tlsconn.Conn, auth.Principal, error) {
	made := c.current()
	made.ServerName = host
	if own := made.Certificates; len(own) > 0 { // even if it will be refused, since the refusal then says why
		made.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own[0], nil }
	}
	if checkSuite := made.VerifyConnection; !c.settings.CheckHost {
		made.InsecureSkipVerify = true // Go can skip the name only together with the chain, which is checked here
		made.VerifyConnection = func(state tls.ConnectionState) error {
			shown := state.PeerCertificates
			_, err := shown[0].Verify(x509.VerifyOptions{Roots: made.RootCAs, Intermediates: poolOf(shown[1:])})
			return cmp.Or(err, checkSuite(state))
		}
	}
	conn := tlsconn.Client(socket, made)
	who, err := c.shake(ctx, conn)
	return conn, who, err
}

func (c *Certificates) shake(ctx context.Context, conn *tlsconn.Conn) (auth.Principal, error) {
	if err := conn.HandshakeContext(ctx); err != nil {
		return "", err
	}
	shown := conn.ConnectionState().PeerCertificates
	if len(shown) == 0 {
		return auth.Anonymous, nil
	}
	name, err := distinguishedName(shown[0].RawSubject)
	if err == nil {
		name, err = applyRules(c.rules, name)
	}
	return principal(name), err
}

func principal(name string) auth.Principal { return auth.Principal("User:" + name) }
