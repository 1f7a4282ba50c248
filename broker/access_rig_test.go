package broker

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/api/security"
	"millrace/broker/auth"
	"millrace/broker/authz"
	"millrace/broker/cluster"
	"millrace/broker/config"
	"millrace/broker/metadata"
)

// guarded is a broker with ACLs on, and one anonymous connection to it.
type guarded struct {
	*Broker
	t      testing.TB
	socket net.Conn
	output *auditLines
}

type auditLine struct{ Audit, Principal, Host, API, Operation, Resource, Name, Detail string }

type auditLines struct {
	sync.Mutex
	lines []auditLine
}

func (a *auditLines) Write(data []byte) (int, error) {
	a.Lock()
	defer a.Unlock()
	var line auditLine
	if json.Unmarshal(data, &line) == nil && line.Audit != "" {
		a.lines = append(a.lines, line)
	}
	return len(data), nil
}

func guardedOptions(t testing.TB) Options {
	options := testOptions(t.TempDir())
	options.Config.Access.Authorizer = config.StandardAuthorizer
	options.Config.Groups.Partitions, options.Config.Transactions.Partitions = 1, 1
	return options
}

func startGuarded(t testing.TB, options Options) guarded {
	t.Helper()
	g := guarded{t: t, output: new(auditLines)}
	options.Logger = zerolog.New(g.output)
	var err error
	g.Broker, err = Start(options)
	g.check(err)
	t.Cleanup(func() { g.check(g.Close()) })
	g.socket, err = net.Dial("tcp", g.Addr())
	g.check(err)
	t.Cleanup(func() { _ = g.socket.Close() })
	return g
}

func (g guarded) check(err error) {
	if err != nil {
		g.t.Helper()
		g.t.Fatal(err)
	}
}

func allow(n authz.Action, name string) acl.Entry {
	if n.Kind == acl.Cluster {
		name = acl.ClusterName
	}
	return acl.Entry{Kind: n.Kind, Pattern: acl.Literal, Name: name, Principal: auth.Anonymous, Host: "127.0.0.1", Operation: n.Operation, Permission: acl.Allow}
}

var anonymous = auth.Identity{Principal: auth.Anonymous, Host: "127.0.0.1"}

func (g guarded) allows(who auth.Identity, action authz.Action, name string) bool {
	return (&authz.Caller{Authorizer: g.access.Authorizer, Who: who}).Has(action, name)
}

// only replaces the cluster's ACLs.
func (g guarded) only(entries ...acl.Entry) {
	g.t.Helper()
	change := metadata.ChangeACLs{}
	for e := range g.cluster.State().ACLs.All() {
		change.Remove = append(change.Remove, e)
	}
	for more := true; more; more = len(entries) > 0 {
		n := security.EntriesPerCommand(entries)
		change.Add, entries = entries[:n], entries[n:]
		g.check(g.cluster.Controller.Propose(g.ctx, metadata.Command{ChangeACLs: &change}))
		change.Remove = nil
	}
	g.cluster.Reconcile(g.ctx)
}

func (g guarded) topic(name string) metadata.TopicID {
	g.t.Helper()
	t, err := g.topics.Create(g.ctx, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 1, ReplicationFactor: 1}, false)
	g.check(err)
	g.cluster.Reconcile(g.ctx)
	return t.ID
}

// audited takes the lines of one kind since the last call.
func (g guarded) audited(kind string) (lines []auditLine) {
	g.access.Authorizer.Audit.Flush()
	g.output.Lock()
	defer g.output.Unlock()
	for _, line := range g.output.lines {
		if line.Audit == kind {
			lines = append(lines, line)
		}
	}
	g.output.lines = nil
	return lines
}

func frameOf(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, request, 0)
}

// exchange returns the reply from after its correlation id.
func (g guarded) exchange(frame []byte, into *bytes.Buffer) []byte {
	g.check(g.socket.SetDeadline(time.Now().Add(time.Minute)))
	_, err := g.socket.Write(frame)
	g.check(err)
	var size int32
	g.check(binary.Read(g.socket, binary.BigEndian, &size))
	into.Reset()
	_, err = io.CopyN(into, g.socket, int64(size))
	g.check(err)
	return into.Bytes()[4:]
}

func askGuarded[Response kmsg.Response](g guarded, request kmsg.Request) Response {
	g.t.Helper()
	body, response := g.exchange(frameOf(request), new(bytes.Buffer)), request.ResponseKind()
	if response.IsFlexible() {
		body = body[1:]
	}
	g.check(response.ReadFrom(body))
	return response.(Response)
}

func (g guarded) until(what string, done func() bool) {
	g.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); {
		if !cluster.SleepBeforeRetry(g.ctx, deadline) {
			g.t.Fatalf("gave up waiting for %s", what)
		}
	}
}
