package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Client is what a client's .properties file says about reaching a cluster.
type Client struct {
	Brokers        string
	Protocol       Protocol
	TLS            TLS
	Mechanism      string
	User, Password string

	// TokenURL is a file: that holds a token, or where ClientID and ClientSecret are exchanged for one.
	TokenURL, ClientID, ClientSecret, Scope string
}

// librdkafkaNames have their own for some of Java's settings.
var librdkafkaNames = map[string]string{
	"ssl.ca.location": "ssl.truststore.location", "ssl.certificate.location": "ssl.keystore.location", "sasl.mechanisms": "sasl.mechanism",
	"ssl.ca.pem": "ssl.truststore.certificates", "ssl.certificate.pem": "ssl.keystore.certificate.chain", "ssl.key.pem": "ssl.keystore.key",
	"sasl.oauthbearer.client.id":     "sasl.oauthbearer.client.credentials.client.id",
	"sasl.oauthbearer.client.secret": "sasl.oauthbearer.client.credentials.client.secret",
}

// LoadClient reads a file that Kafka's tools or librdkafka would take, or none if path is empty. It
// passes over what does not concern security, since such files are shared among programs.
func LoadClient(path string) (c Client, err error) {
	var all []Assignment
	if path != "" {
		if all, err = ReadProperties(path); err != nil {
			return c, err
		}
	}
	b := Default()
	for _, a := range all {
		if err := c.set(&b, a); err != nil {
			return c, fmt.Errorf("%s: %w", path, err)
		}
	}
	c.TLS = b.Security.Guard.TLS
	return c, c.TLS.Check()
}

func (c *Client) set(b *Broker, a Assignment) (err error) {
	if name, ok := librdkafkaNames[a.Name]; ok {
		a.Name = name
	}
	value := strings.TrimSpace(a.Value)
	fields := map[string]*string{
		"bootstrap.servers": &c.Brokers, "sasl.mechanism": &c.Mechanism, "sasl.username": &c.User, "sasl.password": &c.Password,
		"sasl.oauthbearer.token.endpoint.url": &c.TokenURL, "sasl.oauthbearer.scope": &c.Scope,
		"sasl.oauthbearer.client.credentials.client.id": &c.ClientID, "sasl.oauthbearer.client.credentials.client.secret": &c.ClientSecret,
	}
	_, ours := lookup(a.Name)
	switch {
	case fields[a.Name] != nil:
		*fields[a.Name] = value
	case a.Name == "security.protocol":
		if c.Protocol, err = ParseProtocol(value); err != nil {
			return fmt.Errorf("security.protocol: %w", err)
		}
	case a.Name == "sasl.jaas.config":
		return c.setLogin(value)
	case a.Name == "ssl.endpoint.identification.algorithm" && value == "none":
		b.Security.Guard.TLS.CheckHost = false
	case ours && strings.HasPrefix(a.Name, "ssl."):
		return b.Set(a.Name, value)
	case a.Name == "sasl.oauthbearer.method" && strings.EqualFold(value, "oidc"),
		a.Name == "sasl.login.callback.handler.class" && strings.HasSuffix(value, ".OAuthBearerLoginCallbackHandler"):
	case concernsSecurity(a.Name) && !doesNotApply(a):
		if cure := cureFor(a.Name); cure != "" {
			return fmt.Errorf("%.100q is not supported: %s", a.Name, cure)
		}
		return fmt.Errorf("%.100q is a security setting that these commands lack, or a misspelt one; docs/security.md lists theirs", a.Name)
	}
	return nil
}

var (
	loginOption = regexp.MustCompile(`(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;"']+))`)
	quoted      = regexp.MustCompile(`\\(.)`)
)

func (c *Client) setLogin(jaas string) error {
	if !slices.ContainsFunc([]string{".PlainLoginModule", ".ScramLoginModule", ".OAuthBearerLoginModule"}, func(m string) bool { return strings.Contains(jaas, m) }) {
		return errors.New("sasl.jaas.config needs PlainLoginModule, ScramLoginModule or OAuthBearerLoginModule")
	}
	fields := map[string]*string{"username": &c.User, "password": &c.Password, "clientId": &c.ClientID, "clientSecret": &c.ClientSecret, "scope": &c.Scope}
	for _, option := range loginOption.FindAllStringSubmatch(jaas, -1) {
		if fields[option[1]] == nil { // its name is not repeated, since it may be part of a badly quoted password
			return errors.New("sasl.jaas.config takes only username, password, clientId, clientSecret and scope")
		}
		*fields[option[1]] = quoted.ReplaceAllString(option[2]+option[3], "$1") + option[4]
	}
	return nil
}
