package console

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/twmb/franz-go/pkg/kadm"

	"millrace/test/rig"
)

// startWithTLS has ACLs, under which only rig.Admin has any rights.
func startWithTLS(t *testing.T, nodes int, options rig.SecurityOptions) (*cluster, *rig.Security) {
	t.Helper()
	security, err := rig.NewSecurity(t.TempDir(), options)
	must(t, err)
	settings := []string{
		"listeners=" + rig.SecureListener + "://127.0.0.1:0", "connection.failed.authentication.delay.ms=0",
		"authorizer.class.name=standard", "super.users=User:" + rig.Admin,
	}
	for name, value := range security.MillraceSettings() {
		settings = append(settings, name+"="+value)
	}
	asAdmin, err := security.ClientOptions(rig.Admin, "PLAIN")
	must(t, err)
	return start(t, nodes, settings, asAdmin...), security
}

// overTLS trusts only the brokers' authority, and shows a certificate if it is given one.
func (v visitor) overTLS(security *rig.Security, own ...tls.Certificate) visitor {
	v.base = strings.Replace(v.base, "http:", "https:", 1)
	v.transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: security.Authority.Pool(), Certificates: own}}
	return v
}

// startForAlice has two topics with a leader on each of two nodes. Alice may read and write only "open".
func startForAlice(t *testing.T, options rig.SecurityOptions) (*cluster, *rig.Security) {
	t.Helper()
	options.Users = []string{"alice"}
	s, security := startWithTLS(t, 2, options)
	s.create("open", 2, 1)
	s.create("secret", 2, 1)
	s.allow("alice", kadm.NewACLs().Topics("open").Operations(kadm.OpRead, kadm.OpWrite))
	return s, security
}

// expectAlice checks that a visitor has Alice's name and rights, on the other node too.
func (v visitor) expectAlice(value string) {
	v.t.Helper()
	v.expect("/", "", http.StatusOK, "<title>Millrace")
	v.expect("/api/session", "", http.StatusOK, `"principal":"User:alice"`)
	v.await("/api/records?topic=open&from=oldest", `"unread":0`) // both nodes have the ACL
	v.expect("/api/topics", "", http.StatusOK, `"total":1`)
	v.expect("/api/cluster", "", http.StatusForbidden, "User:alice")
	for partition := range 2 {
		const send = `{"topic":%q,"partition":%d,"value":%q}`
		v.expect("/api/records", fmt.Sprintf(send, "open", partition, value), http.StatusOK, `"offset":`)
		v.await(fmt.Sprint("/api/records?topic=open&from=oldest&partition=", partition), value)
		v.expect("/api/records", fmt.Sprintf(send, "secret", partition, value), http.StatusForbidden, "ACLs")
	}
}

func (v visitor) expectRefusal(status int) {
	v.t.Helper()
	for _, path := range []string{"/", "/api/session", "/api/records?topic=open&from=oldest"} {
		v.expect(path, "", status, "")
	}
}

func TestLoginOverTLSByPasswordAndByToken(t *testing.T) {
	t.Parallel()
	s, security := startForAlice(t, rig.SecurityOptions{Protocol: "SASL_SSL"})
	v := s.visit(1).overTLS(security)
	password := func(text string) func(*http.Request) { return func(r *http.Request) { r.SetBasicAuth("alice", text) } }
	token := func(by *rig.Authority, change func(*jwt.Claims)) visitor {
		claims := rig.Claims("alice")
		change(&claims)
		signed, err := by.Token(claims)
		must(t, err)
		return v.with(func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+signed) })
	}
	v.with(password(rig.Password("alice"))).expectAlice("cGFzc3dvcmQh")
	token(security.Authority, func(*jwt.Claims) {}).expectAlice("dG9rZW4h")

	stranger, err := rig.NewAuthority(t.TempDir(), "authority")
	must(t, err)
	for _, refused := range []visitor{
		v, v.with(password("wrong")), token(stranger, func(*jwt.Claims) {}),
		token(security.Authority, func(c *jwt.Claims) { c.Expiry = jwt.NewNumericDate(time.Now().Add(-time.Hour)) }),
		token(security.Authority, func(c *jwt.Claims) { c.Audience = jwt.Audience{"others"} }),
	} {
		refused.expectRefusal(http.StatusUnauthorized)
	}
	s.visit(1).with(password(rig.Password("alice"))).expectRefusal(http.StatusBadRequest) // without TLS
}

func TestLoginByClientCertificate(t *testing.T) {
	t.Parallel()
	s, security := startForAlice(t, rig.SecurityOptions{Protocol: "SSL", MutualTLS: true, PeerTLS: true})
	showing := func(by *rig.Authority) visitor {
		path, err := by.Issue("alice")
		must(t, err)
		own, err := tls.LoadX509KeyPair(path, path)
		must(t, err)
		return s.visit(1).overTLS(security, own)
	}
	showing(security.Authority).expectAlice("Y2VydGlmaWVk")
	showing(security.Authority).as(rig.Admin).expect("/api/session", "", http.StatusOK, "User:alice") // the header counts for nothing
	s.visit(1).overTLS(security).expectRefusal(http.StatusForbidden)

	stranger, err := rig.NewAuthority(t.TempDir(), "stranger")
	must(t, err)
	showing(stranger).expectRefusal(http.StatusForbidden)
}
