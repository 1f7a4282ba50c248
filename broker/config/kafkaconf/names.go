package kafkaconf

import (
	"maps"
	"slices"
	"strings"

	"github.com/xrash/smetrics"
)

// MaxTypoEdits is how many edits a name may be from a setting's and count as a typo of it, in a place that other programs
// use too: the KAFKA_ variables, or a client's file. It is small so that their names are left alone.
const MaxTypoEdits = 2

// Nearest returns the candidate with the smallest edit distance from name, and that distance.
func Nearest(name string, candidates []string) (best string, edits int) {
	// No setting's name is this long, and a client may send one of any length.
	const longest = 100
	name = Dotted(name[:min(len(name), longest)])
	for _, candidate := range candidates {
		if n := smetrics.WagnerFischer(name, candidate, 1, 1, 1); best == "" || n < edits {
			best, edits = candidate, n
		}
	}
	return best, edits
}

// HasWord reports whether one of the dot-separated parts of name is among words.
func HasWord(name string, words []string) bool {
	return slices.ContainsFunc(strings.Split(Dotted(name), "."), func(word string) bool { return slices.Contains(words, word) })
}

// Dotted writes a name as Kafka would, whatever its case and separators.
func Dotted(name string) string {
	return strings.NewReplacer("_", ".", "-", ".").Replace(strings.ToLower(name))
}

// JavaNames maps librdkafka's names for client settings to Java's, where they differ.
var JavaNames = map[string]string{
	"ssl.ca.location": "ssl.truststore.location", "ssl.certificate.location": "ssl.keystore.location", "sasl.mechanisms": "sasl.mechanism",
	"ssl.ca.pem": "ssl.truststore.certificates", "ssl.certificate.pem": "ssl.keystore.certificate.chain", "ssl.key.pem": "ssl.keystore.key",
	"metadata.broker.list":           "bootstrap.servers",
	"sasl.oauthbearer.client.id":     "sasl.oauthbearer.client.credentials.client.id",
	"sasl.oauthbearer.client.secret": "sasl.oauthbearer.client.credentials.client.secret",
}

// ClientNames are the connection settings that clients have and brokers lack, under Java's names and librdkafka's.
var ClientNames = slices.Concat([]string{
	"bootstrap.servers", "isolation.level", "sasl.mechanism", "sasl.oauthbearer.client.credentials.client.id",
	"sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.scope", "sasl.oauthbearer.token.endpoint.url",
	"sasl.password", "sasl.username",
}, slices.Sorted(maps.Keys(JavaNames)), []string{"security.protocol", "sasl.jaas.config"})
