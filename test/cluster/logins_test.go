//go:build linux

package cluster

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol"
	"millrace/test/rig"
)

// firstSASLReply opens a connection of the test's own, which no client would quietly replace.
func firstSASLReply(t *testing.T, address, mechanism, message string) (net.Conn, *kmsg.SASLAuthenticateResponse) {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	must(t, socket.SetDeadline(time.Now().Add(time.Minute)))
	var reply kmsg.Response
	for _, request := range []kmsg.Request{
		&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte(message)},
	} {
		_, err := socket.Write(new(kmsg.RequestFormatter).AppendRequest(nil, request, 1))
		must(t, err)
		frame, err := protocol.NewReader(socket, 1<<20).ReadToken(1 << 20)
		must(t, err)
		reply = request.ResponseKind()
		must(t, reply.ReadFrom(frame[4:]))
	}
	return socket, reply.(*kmsg.SASLAuthenticateResponse)
}

func TestEveryNodeEndsADeletedUsersConnectionsAndMakesUpTheSameSalt(t *testing.T) {
	t.Parallel()
	c, _, as := startSecured(t, rig.SecurityOptions{Protocol: "SASL_PLAINTEXT", Users: []string{"bob"}})
	var sockets []net.Conn
	for node := 1; node <= 3; node++ {
		socket, reply := firstSASLReply(t, c.Node(node).Addr, "PLAIN", "\x00bob\x00"+rig.Password("bob"))
		must(t, kerr.ErrorForCode(reply.ErrorCode))
		sockets = append(sockets, socket)
	}
	admin := kadm.NewClient(as(rig.Admin))
	eventually(t, "the user is deleted", func() error {
		results, err := admin.AlterUserSCRAMs(t.Context(), []kadm.DeleteSCRAM{{User: "bob", Mechanism: kadm.ScramSha512}}, nil)
		return unless(err == nil && (results.Ok() || errors.Is(results.Error(), kerr.ResourceNotFound)), "%v: %v", results, err)
	})
	for i, socket := range sockets {
		if _, err := socket.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("node %d keeps the connection", i+1)
		}
	}
	eventually(t, "the nodes agree", func() error {
		salts := map[string]bool{}
		for node := 1; node <= 3; node++ {
			socket, reply := firstSASLReply(t, c.Node(node).Addr, "SCRAM-SHA-512", "n,,n=nobody,r=nonce")
			socket.Close()
			_, salt, _ := strings.Cut(string(reply.SASLAuthBytes), ",s=")
			salts[salt] = true
		}
		return unless(len(salts) == 1 && !salts[""], "the salts are %v", salts)
	})
}
