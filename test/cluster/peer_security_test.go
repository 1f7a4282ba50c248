//go:build linux

package cluster

import (
	"crypto/rand"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"millrace/test/rig"
)

// securing is a cluster under load whose peer port is being secured. Each node has files of its own.
type securing struct {
	*load
	dir      string
	settings settings
}

func (s *securing) path(node int, name string) string {
	return filepath.Join(s.dir, strconv.Itoa(node)+"-"+name)
}

func (s *securing) put(node int, name, content string) {
	s.t.Helper()
	staged := s.path(node, "staged")
	must(s.t, os.WriteFile(staged, []byte(content), 0o600))
	must(s.t, os.Rename(staged, s.path(node, name)))
}

func (s *securing) putEverywhere(name, content string) {
	s.t.Helper()
	for node := 1; node <= 3; node++ {
		s.put(node, name, content)
	}
}

// configure applies from a node's next start. A setting of a file gives only the file's name.
func (s *securing) configure(node int, changes settings) {
	s.t.Helper()
	own := maps.Clone(s.settings)
	maps.Copy(own, changes)
	for name, value := range own {
		if value != "" && (strings.HasSuffix(name, ".file") || strings.HasSuffix(name, ".location")) {
			own[name] = s.path(node, value)
		}
	}
	must(s.t, s.Node(node).UseSettings(own))
}

// roll restarts each node. While one is stopped, writes need the other two to talk, whatever their steps.
func (s *securing) roll(changes settings, whileStopped func(node int)) {
	s.t.Helper()
	maps.Copy(s.settings, changes)
	for node := 1; node <= 3; node++ {
		s.stop(node)
		s.advance()
		s.configure(node, nil)
		if whileStopped != nil {
			whileStopped(node)
		}
		s.run(node)
	}
}

// expectRefused starts node 3, which must be stopped, with settings that the others turn away.
func (s *securing) expectRefused(changes settings, complaint string) {
	s.t.Helper()
	s.configure(3, changes)
	before := len(s.Node(3).Output())
	s.launch(3)
	eventually(s.t, "node 3 says "+complaint, func() error {
		return unless(strings.Contains(s.Node(3).Output()[before:], complaint), "it has not")
	})
	s.advance()
	s.Node(3).Kill()
	if strings.Contains(s.Node(3).Output()[before:], "a node is up") {
		s.t.Errorf("node 3 was let in with %v", changes)
	}
	s.configure(3, nil)
}

func (s *securing) expectWarnings(count int) {
	s.t.Helper()
	status, err := millrace(s.t, "cluster", "status", "--wait", "30s", "--brokers", s.Node(1).Addr)
	must(s.t, err)
	if strings.Count(status, "lets in peers without") != count {
		s.t.Errorf("the status should warn of %d nodes:\n%s", count, status)
	}
}

// newAuthority gives an authority's certificate, and a node's key and certificate from it.
func newAuthority(t *testing.T, name string) (trust, key string) {
	t.Helper()
	authority, err := rig.NewAuthority(t.TempDir(), name)
	must(t, err)
	keyFile, err := authority.Issue("node")
	must(t, err)
	read := func(path string) string {
		content, err := os.ReadFile(path)
		must(t, err)
		return strings.TrimSpace(string(content)) // so that joined files have no line break between them
	}
	return read(authority.File), read(keyFile)
}

func TestThePeerPortIsSecuredAndRekeyedByRollingRestarts(t *testing.T) {
	t.Parallel()
	c := start(t, with(fixedLeaders))
	s := &securing{c.create("events", 1, nil).load(), t.TempDir(), maps.Clone(fixedLeaders)}

	oldSecret, newSecret := rand.Text(), rand.Text()
	s.putEverywhere("secret", oldSecret)
	s.roll(settings{"peer.secret.file": "secret", "peer.secret.mode": "accept"}, nil)
	s.awaitOutput(1, "this node lets in peers without a secret")
	s.expectWarnings(3)
	s.stop(3)
	s.expectRefused(settings{"peer.secret.mode": "require"}, "every node needs peer.secret.mode=use")
	s.run(3)
	s.roll(settings{"peer.secret.mode": "use"}, nil)
	s.roll(settings{"peer.secret.mode": "require"}, nil)

	// The rolls that follow also end the connections that were opened with the old secret.
	oldTrust, oldKey := newAuthority(t, "old")
	s.putEverywhere("trust", oldTrust)
	s.putEverywhere("key", oldKey)
	s.putEverywhere("secret", oldSecret+"\n"+newSecret)
	s.roll(settings{
		"peer.security.protocol": "SSL", "peer.tls.mode": "accept", "ssl.keystore.location": "key", "ssl.truststore.location": "trust",
	}, func(node int) { s.put(node, "secret", newSecret+"\n"+oldSecret) })
	s.roll(settings{"peer.tls.mode": "use"}, func(node int) { s.put(node, "secret", newSecret) })
	newTrust, newKey := newAuthority(t, "new")
	s.putEverywhere("trust", oldTrust+newTrust)
	s.roll(settings{"peer.tls.mode": "require"}, func(node int) { s.put(node, "key", newKey) })
	s.roll(nil, func(node int) { s.put(node, "trust", newTrust) })
	s.expectWarnings(0)

	s.stop(3)
	s.put(3, "old-secret", oldSecret)
	s.put(3, "old-key", oldKey)
	s.expectRefused(settings{"peer.secret.file": "old-secret"}, "different secrets")
	s.expectRefused(settings{"ssl.keystore.location": "old-key"}, "To change authorities")
	s.expectRefused(settings{"peer.secret.file": "", "peer.secret.mode": "", "peer.principals": "User:CN=node"}, "requires a secret")
	s.expectRefused(settings{
		"peer.security.protocol": "PLAINTEXT", "peer.tls.mode": "", "ssl.keystore.location": "", "ssl.truststore.location": "",
	}, "requires TLS")
	s.run(3)
	s.finish()
}
