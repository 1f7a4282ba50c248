package config

import "strings"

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
