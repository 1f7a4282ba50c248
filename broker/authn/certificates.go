package authn

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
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
	files    *watched[*tls.Config]
}

// OpenCertificates takes settings with no key, for a client, and with no authorities, for the system's.
func OpenCertificates(settings config.TLS, logger zerolog.Logger) (c *Certificates, err error) {
	c = &Certificates{settings: settings}
	if c.rules, err = parseRules(settings.PrincipalRules); err != nil {
		return nil, fmt.Errorf("ssl.principal.mapping.rules: %w", err)
	}
	if c.files, err = watch(logger, c.parse, settings.ChainFile, settings.KeyFile, settings.TrustFile); err != nil {
		return nil, err
	}
	if settings.Key == "" {
		warnIfPublic(logger, cmp.Or(settings.KeyFile, settings.ChainFile))
	}
	for _, own := range c.files.current().Certificates {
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

var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

// tidyPEM restores the line breaks that text loses in a .properties file or a variable.
func tidyPEM(origin string, content []byte) (tidy []byte, _ error) {
	for _, block := range pemBlock.FindAllSubmatch(content, -1) {
		if bytes.Contains(block[1], []byte("ENCRYPTED")) || bytes.Contains(block[2], []byte("Proc-Type:")) {
			return nil, fmt.Errorf("%s: %s", origin, config.DecryptKey)
		}
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(strings.ReplaceAll(string(block[2]), `\n`, "")), ""))
		if err != nil {
			return nil, fmt.Errorf("%s: its %s is damaged: %w", origin, block[1], err)
		}
		tidy = append(tidy, pem.EncodeToMemory(&pem.Block{Type: string(block[1]), Bytes: der})...)
	}
	if tidy == nil {
		return nil, fmt.Errorf("%s holds no PEM text: %s", origin, config.ConvertStore)
	}
	return tidy, nil
}

func (c *Certificates) parse(files [][]byte) (*tls.Config, error) {
	s := c.settings
	var parts [3][]byte
	for i, source := range []struct{ file, text, name string }{
		{s.ChainFile, s.Chain, "ssl.keystore.certificate.chain"}, {s.KeyFile, s.Key, "ssl.keystore.key"}, {s.TrustFile, s.Trust, "ssl.truststore.certificates"},
	} {
		if source.file == "" && source.text == "" {
			continue
		}
		var err error
		if parts[i], err = tidyPEM(cmp.Or(source.file, source.name), append([]byte(source.text), files[i]...)); err != nil {
			return nil, err
		}
	}
	chain, key, trust := parts[0], parts[1], parts[2]
	made := baseConfig(s)
	if chain != nil || key != nil {
		own, err := tls.X509KeyPair(chain, append(key, chain...))
		if err != nil {
			return nil, fmt.Errorf("cannot use the certificate in %s (%w); its key belongs in the same file, or in ssl.key.location",
				cmp.Or(s.ChainFile, "ssl.keystore.certificate.chain"), err)
		}
		made.Certificates = []tls.Certificate{own}
	}
	if trust != nil {
		made.RootCAs = x509.NewCertPool()
		if made.ClientCAs = made.RootCAs; !made.RootCAs.AppendCertsFromPEM(trust) {
			return nil, fmt.Errorf("%s holds no certificate", cmp.Or(s.TrustFile, "ssl.truststore.certificates"))
		}
	}
	if made.MinVersion > made.MaxVersion {
		return nil, errors.New("ssl.cipher.suites has none for the versions in ssl.enabled.protocols")
	}
	return made, nil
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
	conn := tlsconn.Server(socket, c.files.current())
	who, err := c.shake(ctx, conn)
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		err = errNotTLS
	}
	return conn, who, err
}

// Call shakes hands with the host at the other end of socket, and says who that is.
func (c *Certificates) Call(ctx context.Context, socket *net.TCPConn, host string) (*tlsconn.Conn, auth.Principal, error) {
	made := c.files.current().Clone()
	made.ServerName = host
	if own := made.Certificates; len(own) > 0 { // even if it will be refused, since the refusal then says why
		made.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own[0], nil }
	}
	if checkSuite := made.VerifyConnection; !c.settings.CheckHost {
		made.InsecureSkipVerify = true // Go can skip the name only together with the chain, which is checked here
		made.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: made.RootCAs, Intermediates: x509.NewCertPool()}
			for _, intermediate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(intermediate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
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
