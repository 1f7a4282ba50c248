package config

import (
	"fmt"
	"slices"
	"strings"
)

// ConvertStore says what to do with one of Java's key stores.
const ConvertStore = "only PEM files are read, not JKS or PKCS12; convert with 'keytool -importkeystore -srckeystore FILE -destkeystore store.p12' " +
	"and 'openssl pkcs12 -in store.p12 -noenc -out store.pem', and remove the store's type and passwords"

// DecryptKey says what to do with an encrypted key.
const DecryptKey = "Millrace reads only keys that are not encrypted; convert with 'openssl pkey -in FILE -out key.pem', " +
	"let only its user read the result, and remove ssl.key.password"

const noKerberos = "there is no Kerberos; move its clients to SCRAM, OAUTHBEARER or certificates"

// cureFor is the way to do without a security setting that Millrace lacks, or empty.
func cureFor(name string) string {
	switch {
	case strings.Contains(name, "kerberos"), strings.Contains(name, "gssapi"):
		return noKerberos
	case strings.HasSuffix(name, "store.password"):
		return ConvertStore
	case strings.HasSuffix(name, "ssl.key.password"):
		return DecryptKey
	case strings.HasSuffix(name, "sasl.jaas.config"):
		return "put its users in sasl.first.users.file as NAME=PASSWORD lines, or add them with 'millrace user set'; tokens need sasl.oauthbearer.jwks.endpoint.url"
	case strings.HasSuffix(name, "principal.builder.class"):
		return "name users with ssl.principal.mapping.rules"
	case strings.HasPrefix(name, "delegation."):
		return "there are no delegation tokens; use SCRAM users or OAUTHBEARER"
	case name == "config.providers":
		return "${...} is not expanded; give such values in MILLRACE_ variables"
	}
	return ""
}

// betweenBrokers are how Kafka's nodes call each other. Here the peer port does that.
var betweenBrokers = []string{
	"inter.broker.listener.name", "security.inter.broker.protocol", "sasl.mechanism.inter.broker.protocol", "sasl.mechanism.controller.protocol",
}

// formerSettings were Kafka's before 4.0, and linger in its files.
var formerSettings = []string{
	"zookeeper.connect", "zookeeper.connection.timeout.ms", "zookeeper.session.timeout.ms", "inter.broker.protocol.version",
	"log.message.format.version", "broker.id.generation.enable", "reserved.broker.max.id", "leader.imbalance.per.broker.percentage",
	"log.message.downconversion.enable", "controlled.shutdown.max.retries", "controlled.shutdown.retry.backoff.ms",
}

// doesNotApply reports whether a is one of Kafka's settings that can be passed over with no loss of protection.
func doesNotApply(a Assignment) bool {
	if _, ours := lookup(a.Name); ours {
		return false
	}
	value := strings.TrimSpace(a.Value)
	kafka, known := kafkaBrokerSettings()[a.Name]
	switch {
	case slices.Contains(betweenBrokers, a.Name), slices.Contains(formerSettings, a.Name):
		return true
	case !concernsSecurity(a.Name):
		return known
	case strings.HasSuffix(a.Name, "sasl.jaas.config"): // these two hold nothing but a broker's own login
		return strings.Contains(value, ".ScramLoginModule") || strings.Contains(value, ".OAuthBearerLoginModule") && !strings.Contains(value, "unsecuredValidator")
	case strings.HasSuffix(a.Name, "sasl.server.callback.handler.class"):
		return strings.HasPrefix(value, "org.apache.kafka.") && strings.HasSuffix(value, ".OAuthBearerValidatorCallbackHandler")
	case a.Name == "ssl.protocol":
		return value == "TLS" || value == "TLSv1.2" || value == "TLSv1.3"
	}
	return known && value == kafka.initial
}

// passOver parts a file's settings into those that count and those that do not apply.
func passOver(layer []Assignment) (kept, passed []Assignment) {
	for _, a := range layer {
		if doesNotApply(a) {
			passed = append(passed, a)
		} else {
			kept = append(kept, a)
		}
	}
	return kept, passed
}

// checkPeersAsSafe refuses to replicate with less protection than Kafka's settings ask for.
func (b *Broker) checkPeersAsSafe(passed []Assignment) error {
	for _, a := range passed {
		if a.Name != betweenBrokers[0] && a.Name != betweenBrokers[1] || b.PeerListen == "" && len(b.Peers) == 0 {
			continue
		}
		if b.protocolOf(strings.TrimSpace(a.Value)).HasTLS() && b.Security.PeerProtocol != SSL {
			return fmt.Errorf("%s: %s asks for TLS between nodes; set peer.security.protocol=SSL", a.Origin, a.Name)
		}
	}
	return nil
}
