// Package advice tells what an operator does after a restore or an import. The old nodes' settings are
// not among the data, so it infers from the metadata how the cluster was protected. It has no I/O.
package advice

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"millrace/broker/auth"
	"millrace/broker/config"
	"millrace/broker/metadata"
)

// Inherited says where a restored cluster finds the old one's objects.
type Inherited struct {
	URL string // its remote.storage.url
	Pin string // the URL of the directory with the pin that keeps them
	// Marker is the URL of the object whose deletion says that the old cluster is gone.
	Marker string
}

// NextSteps returns lines of text, in which commands are indented. inherited is nil unless the data directory needs
// objects in remote storage.
func NextSteps(state *metadata.State, dir string, node int32, inherited *Inherited) []string {
	p := protectionOf(state)
	serve := fmt.Sprintf("  millrace serve --data-dir %s --node-id %d", shellQuote(dir), node)
	var remote []string
	if inherited != nil {
		p.remoteFlags = " --set remote.log.storage.system.enable=true --set " + shellQuote("remote.storage.url="+inherited.URL)
		remote = []string{
			"Its tiered topics read their older records from the old cluster's objects, so it needs the endpoint and credentials of that bucket.",
			"If the old cluster is gone for good, delete " + inherited.Marker + ", and this one deletes its objects as they expire.",
			"If you discard this cluster, delete " + inherited.Pin + ", which keeps the objects that it needs.",
		}
	}
	return slices.Concat(p.start(serve), remote, holdSteps(state), p.grow(serve), rebalanceSteps(state, node))
}

var plainWord = regexp.MustCompile(`^[\pL\pN_./:@%+=-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// protection is what the metadata shows of how the old cluster kept clients out.
type protection struct {
	acls, users bool
	login       bool   // clients said who they were
	remoteFlags string // every node needs them too
}

func protectionOf(state *metadata.State) protection {
	p := protection{acls: state.ACLs.Len() > 0, users: len(state.Users) > 0}
	namesAnonymous := false
	for entry := range state.ACLs.All() {
		namesAnonymous = namesAnonymous || entry.Principal == auth.Anonymous
	}
	// Without a login, an ACL for User:* would let in everybody, and not only those who had a login before.
	p.login = p.users || p.acls && !namesAnonymous
	return p
}

func (p protection) flags() (flags string) {
	if p.login {
		flags = " --listen SASL_PLAINTEXT://:9092"
	}
	if p.acls {
		flags += " --set authorizer.class.name=standard --set super.users=User:ADMIN"
	}
	return flags + p.remoteFlags
}

func (p protection) start(serve string) []string {
	lines := []string{"Start it:", serve + p.flags()}
	switch {
	case !p.login:
		lines = append(lines, "That serves only this machine. Give it the old nodes' security settings before you add --listen :9092.")
	case p.users:
		lines = append(lines, "Users log in with their old passwords. "+
			"If the old nodes had TLS, use SASL_SSL with their ssl. settings.")
	default:
		lines = append(lines, "It has ACLs but no SCRAM users, so nobody can log in yet: name users in sasl.first.users.file, "+
			"or give it the old nodes' settings for certificates or tokens.")
	}
	if p.acls {
		lines = append(lines, "For User:ADMIN put the old nodes' super.users.")
	}
	return lines
}

func holdSteps(state *metadata.State) []string {
	if len(state.Topics) == 0 {
		return nil
	}
	return HoldSteps()
}

// HoldSteps says how to end the hold on deletion.
func HoldSteps() []string {
	return []string{
		"Deletion is held: retention and compaction remove nothing from these topics, and groups' offsets in them do not expire.",
		"Give it the old nodes' log.retention.*, log.cleanup.policy, log.cleaner.* and offsets.retention.minutes. " +
			"Then see what would apply, and put that into force:",
		"  millrace topic resume-cleanup --all --dry-run",
		"  millrace topic resume-cleanup --all",
	}
}

func (p protection) grow(serve string) []string {
	flags := p.flags()
	if !p.login {
		flags = " --listen :9092" + flags
	}
	// No login or ACL holds on the peer port.
	flags += " --set peer.secret.file=peer.secret"
	return []string{
		"To grow it, copy one secret to every node, restart it with a peer port, " +
			"and start each further node with an empty directory and the same settings:",
		"  (umask 077; openssl rand -hex 32 > peer.secret)",
		serve + flags + " --peer-listen HOST:9093",
		"  millrace serve --node-id N" + flags + " --peer-listen HOST_N:9093 --join HOST:9093",
	}
}

func rebalanceSteps(state *metadata.State, node int32) []string {
	replicas, stricter := 3, []string(nil)
	defaults := config.Default().WithDynamic(state.Settings[metadata.AllNodes], state.Settings[metadata.NodeID(node)]).Topic
	for _, name := range slices.Sorted(maps.Keys(state.Topics)) {
		settings, _ := defaults.With(state.Topics[name].Settings) // the restore has accepted them
		replicas = max(replicas, settings.MinInSyncReplicas)
		if settings.MinInSyncReplicas > 1 && !metadata.IsInternal(name) {
			stricter = append(stricter, name)
		}
	}
	lines := []string{
		fmt.Sprintf("  millrace cluster rebalance --replicas %d", replicas),
		"Until then each partition has one replica, which acknowledges acks=all alone, whatever min.insync.replicas is.",
	}
	if len(stricter) > 0 {
		lines = append(lines, "These topics ask for more: "+strings.Join(stricter, ", ")+".")
	}
	return lines
}
