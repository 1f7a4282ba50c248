package config

import (
	_ "embed"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A setting of Kafka's that Millrace lacks is ignored only if it is in harmless_settings.txt, if its entry
// in safeguards finds nothing lost, or if it concerns security and asksForNoProtection.

//go:embed harmless_settings.txt
var harmlessText string

var harmlessSettings = sync.OnceValue(func() map[string]bool {
	names := map[string]bool{}
	for line := range strings.Lines(harmlessText) {
		if name := strings.TrimSpace(line); name != "" && name[0] != '#' {
			names[name] = true
		}
	}
	return names
})

// confluentServices configure what Confluent Server runs beside its broker. They store no user's records.
var confluentServices = []string{
	"confluent.balancer.", "confluent.license", "confluent.metrics.reporter.", "confluent.reporters.", "confluent.support.",
	"confluent.telemetry.",
}

// confluentTopics size the internal topics of such services, and are in Confluent's stock files.
var confluentTopics = []string{".topic.replication.factor", ".topic.replicas", ".topic.min.isr"}

func isHarmless(name string) bool {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	hasSuffix := func(suffix string) bool { return strings.HasSuffix(name, suffix) }
	return harmlessSettings()[name] || slices.ContainsFunc(confluentServices, hasPrefix) ||
		hasPrefix("confluent.") && slices.ContainsFunc(confluentTopics, hasSuffix)
}

// A safeguard says what a broker with the settings b would lose by ignoring the value, and what to do. It
// returns nil if nothing would be lost.
type safeguard func(b *Broker, value string) error

const (
	noCleanerSwitch = "compaction cannot be turned off, and would delete records that this keeps; " +
		"give the topics that must keep them cleanup.policy=delete and retention.ms=-1, and then remove it"
	noPolicies = "Java plugins cannot run here, so nothing would enforce this policy; " +
		"use ACLs to limit who may create and alter topics, and then remove it"
)

var safeguards = map[string]safeguard{
	"alter.config.policy.class.name": onlyIf("", noPolicies),
	"create.topic.policy.class.name": onlyIf("", noPolicies),
	"client.quota.callback.class": onlyIf("", "Java plugins cannot run here, so its quotas would not hold; "+
		"set them with 'millrace quota set', and then remove it"),
	"cordoned.log.dirs": onlyIf("", "new partitions would be placed in these directories; "+
		"remove this setting once they may take some"),
	"remote.log.storage.system.enable": onlyIf("false", "there is no tiered storage, so no record would be copied to the remote store; "+
		"make room on the local disks for the whole retention, and then remove it"),
	"log.cleaner.enable":  onlyIf("true", noCleanerSwitch),
	"log.cleaner.threads": within(1, 1<<31, noCleanerSwitch),
	"log.initial.task.delay.ms": within(0, 30_000, "retention would not wait this long after a start; "+
		"raise log.retention.ms to keep records, and then remove it"),
	"log.message.timestamp.difference.max.ms": onlyIf("9223372036854775807", "records with any old timestamp would be taken, "+
		"and then deleted by retention; use log.message.timestamp.before.max.ms and log.message.timestamp.after.max.ms"),
	"host.name":                     onlyIf("", "the broker would not listen on this address alone; put the host in listeners"),
	"metadata.log.dir":              checkMetadataDir,
	"transaction.state.log.min.isr": checkTransactionMinISR,

	"inter.broker.listener.name":     checkPeersAsSafe,
	"security.inter.broker.protocol": checkPeersAsSafe,
}

func onlyIf(harmless, loss string) safeguard {
	return func(_ *Broker, value string) error {
		if strings.EqualFold(value, harmless) {
			return nil
		}
		return errors.New(loss)
	}
}

func within(least, most int64, loss string) safeguard {
	return func(_ *Broker, value string) error {
		n, err := strconv.ParseInt(value, 10, 64)
		switch {
		case err != nil:
			return expected("an integer")
		case n < least || n > most:
			return errors.New(loss)
		}
		return nil
	}
}

func checkMetadataDir(b *Broker, dir string) error {
	if dir == "" || filepath.Clean(dir) == filepath.Clean(b.DataDir) {
		return nil
	}
	return fmt.Errorf("the metadata would be in %s, the first of log.dirs; put this directory first there, or remove this setting", b.DataDir)
}

// checkTransactionMinISR relies on a coordinator's records counting only once a majority of replicas has them.
func checkTransactionMinISR(b *Broker, value string) error {
	replicas := int64(b.Transactions.ReplicationFactor)
	majority := replicas/2 + 1
	if majority == replicas { // as in Kafka, no more are needed than there are
		majority = 1 << 31
	}
	return within(1, majority, fmt.Sprintf("a transaction's state counts once %d of its %d replicas have it; "+
		"lower this setting to that, or raise transaction.state.log.replication.factor", replicas/2+1, replicas))(b, value)
}

// checkPeersAsSafe refuses to replicate with less protection than Kafka's settings ask for.
func checkPeersAsSafe(b *Broker, listener string) error {
	if b.hasPeerPort() && b.protocolOf(listener).HasTLS() && b.Security.PeerProtocol != SSL {
		return errors.New("it asks for TLS between nodes; set peer.security.protocol=SSL")
	}
	return nil
}

// doesNotApply reports whether a is one of Kafka's settings that Millrace lacks and may ignore. checkIgnored
// has the last word on those in safeguards, since it needs the other settings.
func doesNotApply(a Assignment) bool {
	if _, ours := lookup(a.Name); ours {
		return false
	}
	return isHarmless(a.Name) || safeguards[a.Name] != nil || concernsSecurity(a.Name) && asksForNoProtection(a)
}

// asksForNoProtection reports whether a security setting that Millrace lacks has a value that it need not act on.
func asksForNoProtection(a Assignment) bool {
	value := strings.TrimSpace(a.Value)
	switch {
	case strings.HasSuffix(a.Name, "sasl.jaas.config"): // these two hold nothing but a broker's own login
		return strings.Contains(value, ".ScramLoginModule") ||
			strings.Contains(value, ".OAuthBearerLoginModule") && !strings.Contains(value, "unsecuredValidator")
	case strings.HasSuffix(a.Name, "sasl.server.callback.handler.class"):
		return strings.HasPrefix(value, "org.apache.kafka.") && strings.HasSuffix(value, ".OAuthBearerValidatorCallbackHandler")
	case a.Name == "ssl.protocol":
		return value == "TLS" || value == "TLSv1.2" || value == "TLSv1.3"
	}
	kafka, known := kafkaBrokerSettings()[a.Name]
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

// checkIgnored takes the assignments weakest first, and judges the strongest of each name.
func checkIgnored(b *Broker, passed []Assignment, found *problems) {
	for i, a := range passed {
		check := safeguards[a.Name]
		if check == nil || slices.ContainsFunc(passed[i+1:], func(later Assignment) bool { return later.Name == a.Name }) {
			continue
		}
		if err := check(b, strings.TrimSpace(a.Value)); err != nil {
			found.addFor(a, fmt.Errorf("%s=%.200s cannot be honoured: %w", a.Name, strings.TrimSpace(a.Value), err))
		}
	}
}
