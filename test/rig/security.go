package rig

import (
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// Admin is the user that every secured broker has, and as which the rig calls it.
const Admin = "admin"

// SecureListener names a secured broker's listener at Addr.
const SecureListener = "CLIENT"

// Mechanisms are all that a listener with SASL offers.
var Mechanisms = []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"}

// SecurityOptions describe how to secure brokers of either kind.
type SecurityOptions struct {
	Protocol  string   // SSL, SASL_PLAINTEXT or SASL_SSL
	MutualTLS bool     // clients need certificates
	PeerTLS   bool     // Millrace's nodes use mutual TLS, and not a secret
	Users     []string // besides Admin

	More []Listener // for a single broker, besides SecureListener
}

// Listener is a further port for clients, with the same keys and users.
type Listener struct{ Name, Protocol, Addr string }

// Security is the keys and users of a broker or a cluster. A user is User:NAME whether it shows a
// password, a token or a certificate. Options.Settings override what it sets.
type Security struct {
	SecurityOptions
	Authority  *Authority
	BrokerFile string // the brokers' key and certificate, for User:broker
	KeysURL    string // where the brokers find the key of tokens: Authority.KeysFile, unless it is changed

	usersFile, secretFile string
}

// NewSecurity writes its files into dir.
func NewSecurity(dir string, options SecurityOptions) (s *Security, err error) {
	options.Users = append([]string{Admin}, options.Users...)
	s = &Security{SecurityOptions: options, usersFile: filepath.Join(dir, "users.properties"), secretFile: filepath.Join(dir, "peer.secret")}
	if s.Authority, err = NewAuthority(dir, "authority"); err != nil {
		return nil, err
	}
	s.KeysURL = "file://" + s.Authority.KeysFile
	var users strings.Builder
	for _, user := range s.Users {
		fmt.Fprintf(&users, "%s=%s\n", user, Password(user))
	}
	s.BrokerFile, err = s.Authority.Issue("broker")
	return s, errors.Join(err, os.WriteFile(s.usersFile, []byte(users.String()), 0o600), os.WriteFile(s.secretFile, []byte(rand.Text()), 0o600))
}

// Password is the one that a user is given.
func Password(user string) string { return "password-of-" + user }

func (s *Security) hasTLS() bool  { return s != nil && strings.HasSuffix(s.Protocol, "SSL") }
func (s *Security) hasSASL() bool { return s != nil && strings.HasPrefix(s.Protocol, "SASL") }

const securePrefix = "listener.name.client."

// shared are the settings that mean the same to both kinds.
func (s *Security) shared() map[string]string {
	settings := map[string]string{}
	if s.hasTLS() || s.PeerTLS {
		maps.Copy(settings, map[string]string{
			"ssl.keystore.type": "PEM", "ssl.keystore.location": s.BrokerFile, "ssl.truststore.type": "PEM", "ssl.truststore.location": s.Authority.File,
			"ssl.principal.mapping.rules": "RULE:^CN=([^,]*)$/$1/",
		})
	}
	if s.MutualTLS {
		settings[securePrefix+"ssl.client.auth"] = "required"
	}
	if s.hasSASL() {
		maps.Copy(settings, map[string]string{
			"sasl.enabled.mechanisms": strings.Join(Mechanisms, ","), "sasl.oauthbearer.jwks.endpoint.url": s.KeysURL,
			"sasl.oauthbearer.expected.issuer": TokenIssuer, "sasl.oauthbearer.expected.audience": TokenAudience,
		})
	}
	return settings
}

// listeners gives the values of listeners and listener.security.protocol.map.
func (s *Security) listeners(addr string) (addrs, protocols string) {
	addrs, protocols = SecureListener+"://"+addr, SecureListener+":"+s.Protocol
	for _, l := range s.More {
		addrs += "," + l.Name + "://" + l.Addr
		protocols += "," + l.Name + ":" + l.Protocol
	}
	return addrs, protocols
}

// MillraceSettings secure a listener named SecureListener.
func (s *Security) MillraceSettings() map[string]string {
	settings := s.shared()
	_, settings["listener.security.protocol.map"] = s.listeners("")
	if s.hasSASL() {
		settings["sasl.first.users.file"] = s.usersFile
	}
	if s.PeerTLS {
		settings["peer.security.protocol"], settings["peer.principals"] = "SSL", "User:broker"
	} else {
		settings["peer.secret.file"] = s.secretFile
	}
	return settings
}

// secureKafka leaves Kafka's brokers and controllers to call each other in the clear, as User:ANONYMOUS.
// It returns the arguments of the storage tool and of the JVM.
func (s *Security) secureKafka(settings map[string]string, internalAddr string) (format, jvm []string) {
	const modules = "org.apache.kafka.common.security."
	maps.Copy(settings, s.shared())
	own, controller, _ := strings.Cut(strings.TrimPrefix(settings["listeners"], "PLAINTEXT://"), ",")
	addrs, protocols := s.listeners(own)
	settings["listeners"] = strings.TrimSuffix(addrs+",INTERNAL://"+internalAddr+","+controller, ",")
	settings["listener.security.protocol.map"] = protocols + ",INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
	settings["inter.broker.listener.name"] = "INTERNAL"
	if !s.hasSASL() {
		return nil, nil
	}
	var plainUsers strings.Builder
	for _, user := range s.Users {
		fmt.Fprintf(&plainUsers, " user_%s=%q", user, Password(user))
		for _, mechanism := range Mechanisms[1:3] {
			format = append(format, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, user, Password(user)))
		}
	}
	for _, l := range append([]Listener{{Name: SecureListener}}, s.More...) {
		prefix := "listener.name." + strings.ToLower(l.Name) + "."
		maps.Copy(settings, map[string]string{
			prefix + "plain.sasl.jaas.config":                         modules + "plain.PlainLoginModule required" + plainUsers.String() + ";",
			prefix + "scram-sha-256.sasl.jaas.config":                 modules + "scram.ScramLoginModule required;",
			prefix + "scram-sha-512.sasl.jaas.config":                 modules + "scram.ScramLoginModule required;",
			prefix + "oauthbearer.sasl.jaas.config":                   modules + "oauthbearer.OAuthBearerLoginModule required;",
			prefix + "oauthbearer.sasl.server.callback.handler.class": modules + "oauthbearer.OAuthBearerValidatorCallbackHandler",
		})
	}
	return format, []string{"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=" + s.KeysURL}
}

// TLS is a user's, with a certificate if the brokers need one. It is nil if they have no TLS.
func (s *Security) TLS(user string) (*tls.Config, error) {
	if !s.hasTLS() {
		return nil, nil
	}
	config := &tls.Config{RootCAs: s.Authority.Pool()}
	if !s.MutualTLS {
		return config, nil
	}
	path, err := s.Authority.Issue(user)
	if err != nil {
		return nil, err
	}
	own, err := tls.LoadX509KeyPair(path, path)
	config.Certificates = []tls.Certificate{own}
	return config, err
}

// Login is one of Mechanisms. For OAUTHBEARER the secret is a token.
func Login(mechanism, user, secret string) sasl.Mechanism {
	switch slices.Index(Mechanisms, mechanism) {
	case 0:
		return plain.Auth{User: user, Pass: secret}.AsMechanism()
	case 1:
		return scram.Auth{User: user, Pass: secret}.AsSha256Mechanism()
	case 2:
		return scram.Auth{User: user, Pass: secret}.AsSha512Mechanism()
	default:
		return oauth.Auth{Token: secret}.AsMechanism()
	}
}

// ClientOptions connect franz-go as a user, by one of Mechanisms if the brokers have SASL. A nil
// Security needs none.
func (s *Security) ClientOptions(user, mechanism string) (options []kgo.Opt, err error) {
	config, err := s.TLS(user)
	if config != nil {
		options = append(options, kgo.DialTLSConfig(config))
	}
	if err != nil || !s.hasSASL() {
		return options, err
	}
	secret := Password(user)
	if mechanism == "OAUTHBEARER" {
		secret, err = s.Authority.Token(Claims(user))
	}
	return append(options, kgo.SASL(Login(mechanism, user, secret))), err
}
