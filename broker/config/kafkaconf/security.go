package kafkaconf

import "strings"

// ConvertStore says what to do with one of Java's key stores.
const ConvertStore = "only PEM files are read, not JKS or PKCS12; " +
	"convert with 'keytool -importkeystore -srckeystore FILE -destkeystore store.p12' " +
	"and 'openssl pkcs12 -in store.p12 -noenc -out store.pem', and remove the store's type and passwords"

// DecryptKey says what to do with an encrypted key.
const DecryptKey = "Millrace reads only keys that are not encrypted; convert with 'openssl pkey -in FILE -out key.pem', " +
	"let only its user read the result, and remove ssl.key.password"

// NoKerberos says what to use in place of Kerberos.
const NoKerberos = "there is no Kerberos; move its clients to SCRAM, OAUTHBEARER or certificates"

// SecurityHint says how to do without a security setting that Millrace lacks. It is empty if there is no advice.
func SecurityHint(name string) string {
	switch {
	case strings.Contains(name, "kerberos"), strings.Contains(name, "gssapi"):
		return NoKerberos
	case strings.HasSuffix(name, "store.password"):
		return ConvertStore
	case strings.HasSuffix(name, "ssl.key.password"):
		return DecryptKey
	case strings.HasSuffix(name, "sasl.jaas.config"):
		return "put its users in sasl.first.users.file as NAME=PASSWORD lines, or add them with 'millrace user set'; " +
			"tokens need sasl.oauthbearer.jwks.endpoint.url"
	case strings.HasSuffix(name, "principal.builder.class"):
		return "name users with ssl.principal.mapping.rules"
	case strings.HasPrefix(name, "delegation."):
		return "there are no delegation tokens; use SCRAM users or OAUTHBEARER"
	case name == "config.providers":
		return "${...} is not expanded; give such values in MILLRACE_ variables"
	}
	return ""
}

// ConcernsSecurity reports whether a name looks like a security setting's. It goes by words because Kafka's list lacks
// both the per-listener forms (listener.name.internal.ssl.keystore.location) and the settings that an authorizer reads.
func ConcernsSecurity(name string) bool {
	return HasWord(name, []string{
		"ssl", "tls", "sasl", "jaas", "security", "authorizer", "acl", "principal", "super", "delegation",
		"keystore", "truststore", "oauthbearer", "kerberos", "reauth", "authentication", "secret", "providers",
	})
}

// AsksForNoProtection reports whether a security setting that Millrace lacks has a value that is safe to ignore.
func AsksForNoProtection(name, value string) bool {
	value = strings.TrimSpace(value)
	switch {
	case strings.HasSuffix(name, "sasl.jaas.config"): // these two hold nothing but a broker's own login
		return strings.Contains(value, ".ScramLoginModule") ||
			strings.Contains(value, ".OAuthBearerLoginModule") && !strings.Contains(value, "unsecuredValidator")
	case strings.HasSuffix(name, "sasl.server.callback.handler.class"):
		return strings.HasPrefix(value, "org.apache.kafka.") && strings.HasSuffix(value, ".OAuthBearerValidatorCallbackHandler")
	case name == "ssl.protocol":
		return value == "TLS" || value == "TLSv1.2" || value == "TLSv1.3"
	}
	kafka, known := Broker()[name]
	return known && value == kafka.Default
}
