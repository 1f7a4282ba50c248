package config

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Security holds the settings of encryption and authentication. Ports applies them.
type Security struct {
	ProtocolMap         string
	ControllerListeners string
	Guard               Guard // what a listener gets unless it overrides it

	HTTPProtocol   Protocol // empty follows the first listener that authenticates
	PeerProtocol   Protocol
	PeerSecretFile string
	PeerPrincipals string // with semicolons between them
	PeerTLSMode    string // empty means PeerRequire
	PeerSecretMode string // likewise

	FirstUsersFile string
	LoginTimeout   time.Duration
	FailureDelay   time.Duration
}

// The values of peer.tls.mode and peer.secret.mode.
const (
	PeerAccept  = "accept"
	PeerUse     = "use"
	PeerRequire = "require"
)

func peerMode(field func(*Broker) *string) codec {
	const accepts = "accept, use or require"
	return text(field, accepts, func(raw string) (string, error) {
		mode := strings.ToLower(raw)
		if !slices.Contains([]string{"", PeerAccept, PeerUse, PeerRequire}, mode) {
			return "", expected(accepts)
		}
		return mode, nil
	})
}

// RequiresPeerTLS reports whether the peer port refuses callers without TLS.
func (s Security) RequiresPeerTLS() bool {
	return s.PeerProtocol == SSL && cmp.Or(s.PeerTLSMode, PeerRequire) == PeerRequire
}

// RequiresPeerSecret reports whether the peer port refuses callers that prove no secret.
func (s Security) RequiresPeerSecret() bool {
	return s.PeerSecretFile != "" && cmp.Or(s.PeerSecretMode, PeerRequire) == PeerRequire
}

// Guard holds the settings that a listener may override.
type Guard struct {
	TLS  TLS
	SASL SASL
}

// The values of ssl.client.auth.
const (
	ClientAuthNone      = "none"
	ClientAuthRequested = "requested"
	ClientAuthRequired  = "required"
)

// TLS names PEM files, or holds their text.
type TLS struct {
	ChainFile, KeyFile, TrustFile string
	Chain, Key, Trust             string

	ClientAuth     string
	PrincipalRules string
	Versions       []string // copies share the lists, so never write in place
	CipherSuites   []string
	CheckHost      bool
}

// The SASL mechanisms.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
)

// SASL is how clients log in.
type SASL struct {
	Mechanisms []string // copies share the lists, so never write in place
	MaxBytes   int
	MaxSession time.Duration // 0 sets no limit

	KeysURL                string
	KeysRefresh, KeysPause time.Duration
	Issuer, SubjectClaim   string
	Audiences              []string
	AnyIssuer, AnyAudience bool
	ClockSkewSeconds       int32
}

func verbatim(field func(*Broker) *string, accepts string) codec {
	return text(field, accepts, func(raw string) (string, error) { return raw, nil })
}

func items(field func(*Broker) *[]string, accepts string, check func(item string) error) codec {
	return codec{
		accepts: accepts, kind: TypeList,
		parse: func(b *Broker, raw string) error {
			all := splitList(raw)
			for _, item := range all {
				if err := check(item); err != nil {
					return err
				}
			}
			*field(b) = all
			return nil
		},
		format: func(b *Broker) string { return strings.Join(*field(b), ",") },
	}
}

func someOf(field func(*Broker) *[]string, words ...string) codec {
	accepts := "some of " + strings.Join(words, ", ")
	return items(field, accepts, func(item string) error {
		if item == "GSSAPI" {
			return errors.New(noKerberos)
		}
		if !slices.Contains(words, item) {
			return expected(accepts)
		}
		return nil
	})
}

func protocol(field func(*Broker) *Protocol, accepts string, valid func(Protocol) bool) codec {
	return codec{
		accepts: accepts,
		parse: func(b *Broker, raw string) error {
			p, err := ParseProtocol(raw)
			if raw != "" && (err != nil || !valid(p)) {
				return expected(accepts)
			}
			*field(b) = p
			return nil
		},
		format: func(b *Broker) string { return string(*field(b)) },
	}
}

func pemText(field func(*Broker) *string) codec {
	c := text(field, "PEM text", func(raw string) (string, error) {
		if raw != "" && !strings.Contains(raw, "-----END ") {
			return "", expected("PEM text from -----BEGIN to -----END, with a backslash at the end of each line but the last")
		}
		return raw, nil
	})
	c.secret = true
	return c
}

var pemOnly = codec{
	accepts: "PEM",
	parse: func(_ *Broker, raw string) error {
		if !strings.EqualFold(raw, "PEM") {
			return errors.New(ConvertStore)
		}
		return nil
	},
	format: func(*Broker) string { return "PEM" },
}

func checkCipherSuite(name string) error {
	if !slices.ContainsFunc(tls.CipherSuites(), func(s *tls.CipherSuite) bool { return s.Name == name }) {
		return fmt.Errorf("%.100q is unknown or insecure; use names such as TLS_AES_128_GCM_SHA256 and TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", name)
	}
	return nil
}

func checkAudience(name string) error {
	if name == "" {
		return errors.New("a token with an empty aud would be accepted; remove the extra comma")
	}
	return nil
}

func keysURL() codec {
	const accepts = "an https:, http: or file: URL"
	c := text(func(b *Broker) *string { return &b.Security.Guard.SASL.KeysURL }, accepts, func(raw string) (string, error) {
		u, err := url.Parse(raw)
		if raw != "" && (err != nil || u.User != nil || !slices.Contains([]string{"https", "http", "file"}, u.Scheme)) {
			return "", expected(accepts + " with no password in it")
		}
		return raw, nil
	})
	c.secret = true
	return c
}

func checkHost() codec {
	exact := either(func(b *Broker) *bool { return &b.Security.Guard.TLS.CheckHost }, "", "https")
	return codec{
		accepts: "https, or empty", format: exact.format,
		parse: func(b *Broker, raw string) error {
			if exact.parse(b, strings.ToLower(raw)) != nil {
				return expected("https, or empty")
			}
			return nil
		},
	}
}

var securitySettings = []setting{
	{
		name: "listener.security.protocol.map",
		value: text(func(b *Broker) *string { return &b.Security.ProtocolMap }, "NAME:PROTOCOL,...", func(raw string) (string, error) {
			_, err := splitProtocolMap(raw)
			return raw, err
		}),
		help: "Each listener's protocol: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL. A listener that is named after one needs no entry.",
	},
	{
		name:  "controller.listener.names",
		value: text(func(b *Broker) *string { return &b.Security.ControllerListeners }, "NAME,...", parseListenerNames),
		help:  "Listeners that take no clients. In a quorum of several nodes, the first is the peer port.",
	},
	{
		name:  "http.security.protocol",
		value: protocol(func(b *Broker) *Protocol { return &b.Security.HTTPProtocol }, "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", func(Protocol) bool { return true }),
		help:  "How the HTTP port is secured. Empty follows the first listener that authenticates its clients, and otherwise means PLAINTEXT.",
	},
	{
		name: "peer.security.protocol", initial: "PLAINTEXT",
		value: protocol(func(b *Broker) *Protocol { return &b.Security.PeerProtocol }, "PLAINTEXT or SSL", func(p Protocol) bool { return !p.HasSASL() }),
		help:  "SSL makes nodes use mutual TLS with each other.",
	},
	{
		name:  "peer.secret.file",
		value: verbatim(func(b *Broker) *string { return &b.Security.PeerSecretFile }, "a path"),
		help:  "A file with a secret that nodes prove to each other. The first line is used, and any line is accepted.",
	},
	{
		name:  "peer.tls.mode",
		value: peerMode(func(b *Broker) *string { return &b.Security.PeerTLSMode }),
		help: "The step of turning TLS between nodes on or off by rolling restarts. With accept and use, the node also lets in " +
			"peers without TLS. Empty means require, if peer.security.protocol is SSL.",
	},
	{
		name:  "peer.secret.mode",
		value: peerMode(func(b *Broker) *string { return &b.Security.PeerSecretMode }),
		help:  "The same for the secret. Empty means require, if peer.secret.file is set.",
	},
	{
		name:  "peer.principals",
		value: verbatim(func(b *Broker) *string { return &b.Security.PeerPrincipals }, "User:NAME;..."),
		help:  "Under mutual TLS, the only certificates that count as nodes.",
	},
	{
		name:  "sasl.first.users.file",
		value: verbatim(func(b *Broker) *string { return &b.Security.FirstUsersFile }, "a path"),
		help:  "A .properties file of NAME=PASSWORD lines. They become the users of a cluster that has never had any.",
	},
	{
		name: "connection.authentication.timeout.ms", initial: "10000",
		value: millis(func(b *Broker) *time.Duration { return &b.Security.LoginTimeout }),
		help:  "How long a client has to finish TLS and SASL.",
	},
	{
		name: "connection.failed.authentication.delay.ms", initial: "100",
		value: millisFrom(func(b *Broker) *time.Duration { return &b.Security.FailureDelay }, 0),
		help:  "How long a failed login waits for its answer.",
	},
}

// guardSettings may also be given for one listener, as listener.name.NAME.SETTING.
var guardSettings = []setting{
	{name: "ssl.keystore.type", initial: "PEM", value: pemOnly, help: "Keys and certificates are read as PEM only."},
	{name: "ssl.truststore.type", initial: "PEM", value: pemOnly, help: "Likewise."},
	{
		name:  "ssl.keystore.location",
		value: verbatim(func(b *Broker) *string { return &b.Security.Guard.TLS.ChainFile }, "a path"),
		help:  "A PEM file with the broker's certificate chain, and its key unless ssl.key.location is given. Changes apply to the next connection.",
	},
	{
		name:  "ssl.key.location",
		value: verbatim(func(b *Broker) *string { return &b.Security.Guard.TLS.KeyFile }, "a path"),
		help:  "A PEM file with the key, not encrypted.",
	},
	{
		name:  "ssl.truststore.location",
		value: verbatim(func(b *Broker) *string { return &b.Security.Guard.TLS.TrustFile }, "a path"),
		help:  "A PEM file with the authorities whose certificates are accepted from clients and nodes.",
	},
	{name: "ssl.keystore.certificate.chain", value: pemText(func(b *Broker) *string { return &b.Security.Guard.TLS.Chain }), help: "The chain itself, in place of a file."},
	{name: "ssl.keystore.key", value: pemText(func(b *Broker) *string { return &b.Security.Guard.TLS.Key }), help: "The key itself, in place of a file."},
	{name: "ssl.truststore.certificates", value: pemText(func(b *Broker) *string { return &b.Security.Guard.TLS.Trust }), help: "The authorities themselves, in place of a file."},
	{
		name: clientAuth, initial: ClientAuthNone,
		value: word(func(b *Broker) *string { return &b.Security.Guard.TLS.ClientAuth }, ClientAuthNone, ClientAuthRequested, ClientAuthRequired),
		help:  "Whether clients show certificates. As in Kafka, a SASL_SSL listener heeds it only under its own prefix.",
	},
	{
		name: "ssl.principal.mapping.rules", initial: "DEFAULT",
		value: verbatim(func(b *Broker) *string { return &b.Security.Guard.TLS.PrincipalRules }, "RULE:PATTERN/REPLACEMENT/[L or U] and DEFAULT, with commas between"),
		help:  "How a certificate's distinguished name becomes a user's name. The first rule that matches all of it applies.",
	},
	{
		name: "ssl.enabled.protocols", initial: "TLSv1.2,TLSv1.3",
		value: someOf(func(b *Broker) *[]string { return &b.Security.Guard.TLS.Versions }, "TLSv1.2", "TLSv1.3"),
		help:  "The versions of TLS that are accepted.",
	},
	{
		name:  "ssl.cipher.suites",
		value: items(func(b *Broker) *[]string { return &b.Security.Guard.TLS.CipherSuites }, "IANA's names", checkCipherSuite),
		help:  "The cipher suites that are accepted. Empty means Go's defaults.",
	},
	{
		name: "ssl.endpoint.identification.algorithm", initial: "https", value: checkHost(),
		help: "Whether a node's certificate must name the host at which it was called.",
	},
	{
		name: "sasl.enabled.mechanisms", initial: ScramSHA256 + "," + ScramSHA512,
		value: someOf(func(b *Broker) *[]string { return &b.Security.Guard.SASL.Mechanisms }, Plain, ScramSHA256, ScramSHA512, OAuthBearer),
		help:  "How clients may log in. PLAIN and SCRAM have the same users.",
	},
	{
		name: "sasl.server.max.receive.size", initial: "65536",
		value: integer(func(b *Broker) *int { return &b.Security.Guard.SASL.MaxBytes }, 1024, 1<<20),
		help:  "The largest request before a client has logged in.",
	},
	{
		name: "connections.max.reauth.ms", initial: "0",
		value: millisFrom(func(b *Broker) *time.Duration { return &b.Security.Guard.SASL.MaxSession }, 0),
		help:  "How long a login lasts before the client must repeat it. 0 means until its token expires, or for ever.",
	},
	{name: "sasl.oauthbearer.jwks.endpoint.url", value: keysURL(), help: "Where the keys that sign tokens are published."},
	{
		name: "sasl.oauthbearer.jwks.endpoint.refresh.ms", initial: "3600000",
		value: millis(func(b *Broker) *time.Duration { return &b.Security.Guard.SASL.KeysRefresh }),
		help:  "The age at which those keys are fetched again. A file's changes apply at once.",
	},
	{
		name: "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", initial: "10000",
		value: millisFrom(func(b *Broker) *time.Duration { return &b.Security.Guard.SASL.KeysPause }, 0),
		help:  "The least time between fetches after a failure, or for tokens that name an unknown key.",
	},
	{
		name:  "sasl.oauthbearer.expected.issuer",
		value: verbatim(func(b *Broker) *string { return &b.Security.Guard.SASL.Issuer }, "text"),
		help:  "What a token's iss must be.",
	},
	{
		name:  "sasl.oauthbearer.expected.audience",
		value: items(func(b *Broker) *[]string { return &b.Security.Guard.SASL.Audiences }, "NAME,...", checkAudience),
		help:  "A token's aud must hold one of these.",
	},
	{
		name: "sasl.oauthbearer.allow.unverified.issuer", initial: "false",
		value: boolean(func(b *Broker) *bool { return &b.Security.Guard.SASL.AnyIssuer }),
		help:  "Whether the expected issuer may be left out.",
	},
	{
		name: "sasl.oauthbearer.allow.unverified.audience", initial: "false",
		value: boolean(func(b *Broker) *bool { return &b.Security.Guard.SASL.AnyAudience }),
		help:  "Whether the expected audience may be left out.",
	},
	{
		name: "sasl.oauthbearer.sub.claim.name", initial: "sub",
		value: verbatim(func(b *Broker) *string { return &b.Security.Guard.SASL.SubjectClaim }, "a claim's name"),
		help:  "The claim that holds the user's name.",
	},
	{
		name: "sasl.oauthbearer.clock.skew.seconds", initial: "30",
		value: integer(func(b *Broker) *int32 { return &b.Security.Guard.SASL.ClockSkewSeconds }, 0, math.MaxInt32),
		help:  "How far the issuer's clock may be from the broker's.",
	},
}
