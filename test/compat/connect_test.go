//go:build compat

package compat

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/interop"
	"millrace/test/rig"
)

const workerSettings = `bootstrap.servers=%s
listeners=http://%s
group.id=connect
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
offset.storage.partitions=3
status.storage.topic=connect-status
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
exactly.once.source.support=enabled
plugin.discovery=service_load
session.timeout.ms=6000
heartbeat.interval.ms=300
scheduled.rebalance.max.delay.ms=0
`

// TestConnectKeepsItsOffsets copies a growing file to a topic. The worker that follows a killed one
// has only the brokers to tell it of the connector, and of how far it had read.
func TestConnectKeepsItsOffsets(t *testing.T) {
	t.Parallel()
	s := startDeployment(t)
	addrs, err := rig.FreeAddrs(1)
	s.must(err)
	settings, source := filepath.Join(t.TempDir(), "worker.properties"), filepath.Join(t.TempDir(), "lines.txt")
	s.must(os.WriteFile(settings, fmt.Appendf(nil, workerSettings, s.seeds, addrs[0]), 0o600))
	file, err := os.Create(source)
	s.must(err)
	defer file.Close()
	worker, connector := s.application("org.apache.kafka.connect.cli.ConnectDistributed",
		"apps/LineSource.java"), "http://"+addrs[0]+"/connectors/lines"

	_, err = file.WriteString("one\ntwo\n")
	s.must(err)
	first := s.launch("the first worker", worker, settings)
	s.awaitReply(http.MethodPut, connector+"/config", fmt.Sprintf(`{"connector.class": "LineSource", "file": %q, "topic": "lines",
		"exactly.once.support": "required", "topic.creation.default.partitions": 1, "topic.creation.default.replication.factor": 3}`, source),
		`"name":"lines"`)
	s.wantValues("lines", kgo.ReadCommitted(), "one", "two")
	s.awaitReply(http.MethodGet, connector+"/offsets", "", `{"lines":2}`)

	first.kill()
	_, err = file.WriteString("three\n")
	s.must(err)
	s.launch("the second worker", worker, settings)
	s.awaitReply(http.MethodGet, connector+"/offsets", "", `{"lines":3}`)
	s.wantValues("lines", kgo.ReadCommitted(), "one", "two", "three")
	s.awaitReply(http.MethodGet, connector+"/status", "", `"tasks":[{"id":0,"state":"RUNNING"`)
}

// awaitReply repeats a request to a worker until it succeeds with the wanted text in its reply.
func (s *deployment) awaitReply(method, url, body, want string) {
	s.t.Helper()
	s.await(func() error {
		request, err := http.NewRequestWithContext(interop.Context(s.t), method, url, strings.NewReader(body))
		s.must(err)
		request.Header.Set("Content-Type", "application/json")
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		if err == nil && (reply.StatusCode >= http.StatusMultipleChoices || !strings.Contains(string(text), want)) {
			return fmt.Errorf("%s %s gave %s, %s; want %s", method, url, reply.Status, text, want)
		}
		return err
	})
}
