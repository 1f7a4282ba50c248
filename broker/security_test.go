package broker

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol"
	"millrace/test/rig"
)

// secured is a broker in this process, with the rig's keys and users.
type secured struct {
	*Broker
	*rig.Security
	t       *testing.T
	ctx     context.Context
	options Options
	output  *transcript
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *transcript) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *transcript) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func runSecured(t *testing.T, how rig.SecurityOptions, more ...string) *secured {
	t.Helper()
	security, err := rig.NewSecurity(t.TempDir(), how)
	must(t, err)
	s := &secured{Security: security, t: t, options: testOptions(t.TempDir()), output: new(transcript)}
	s.options.Logger, s.options.Config.Listen, s.options.Config.HTTPListen = zerolog.New(s.output), rig.SecureListener+"://127.0.0.1:0", "127.0.0.1:0"
	s.options.Config.Security.FailureDelay, s.options.Config.Topic.SegmentBytes = 0, 8<<20
	for name, value := range security.MillraceSettings() {
		must(t, s.options.Config.Set(name, value))
	}
	for _, setting := range more {
		name, value, _ := strings.Cut(setting, "=")
		must(t, s.options.Config.Set(name, value))
	}
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	s.start()
	t.Cleanup(func() {
		must(t, s.Close())
		if strings.Contains(s.output.String(), "password-of") || strings.Contains(s.output.String(), "eyJ") {
			t.Errorf("a secret is in the output:\n%s", s.output)
		}
	})
	return s
}

func (s *secured) start() {
	s.t.Helper()
	var err error
	s.Broker, err = Start(s.options)
	must(s.t, err)
}

func (s *secured) connect(options ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{kgo.SeedBrokers(s.Addr()), kgo.RequestRetries(0), kgo.ProducerLinger(0)}, options)...)
	must(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

func (s *secured) as(user, mechanism string, more ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	options, err := s.ClientOptions(user, mechanism)
	must(s.t, err)
	return s.connect(append(options, more...)...)
}

func (s *secured) logsIn(mechanism, user, secret string) error {
	return s.connect(kgo.SASL(rig.Login(mechanism, user, secret))).Ping(s.ctx)
}

// says waits, since a client may see its connection end before the broker has written why.
func (s *secured) says(text string) {
	s.t.Helper()
	for poll := time.Tick(time.Millisecond); !strings.Contains(s.output.String(), text); <-poll {
		if s.ctx.Err() != nil {
			s.t.Fatalf("the output lacks %q:\n%s", text, s.output)
		}
	}
}

func wantRefusal(t *testing.T, err error, kind *kerr.Error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want %s", err, kind.Message)
	}
}

// onlyAlice makes a client's principal show in what it may do.
var onlyAlice = []string{"authorizer.class.name=standard", "super.users=User:alice"}

func TestEveryWayToLogInCarriesRecordsAsItsUser(t *testing.T) {
	value := bytes.Repeat([]byte("0123456789abcde"), 50_000)
	for _, how := range []rig.SecurityOptions{{Protocol: "SASL_SSL"}, {Protocol: "SASL_PLAINTEXT"}, {Protocol: "SSL", MutualTLS: true}} {
		how.Users = []string{"alice"}
		s, mechanisms := runSecured(t, how, onlyAlice...), rig.Mechanisms
		if how.MutualTLS {
			mechanisms = []string{"certificate"}
		}
		for _, mechanism := range mechanisms {
			client := s.as("alice", mechanism, kgo.ConsumeTopics(mechanism), kgo.ProducerBatchCompression(kgo.NoCompression()))
			_, err := kadm.NewClient(client).CreateTopic(s.ctx, 1, 1, nil, mechanism)
			must(t, err)
			must(t, client.ProduceSync(s.ctx, &kgo.Record{Topic: mechanism, Value: value}).FirstErr())
			if got := client.PollFetches(s.ctx).Records(); len(got) != 1 || !bytes.Equal(got[0].Value, value) {
				t.Fatalf("%s %s: %d records came back, or a changed one", how.Protocol, mechanism, len(got))
			}
			other := kadm.NewClient(s.as(rig.Admin, mechanism))
			_, err = other.DescribeUserSCRAMs(s.ctx)
			wantRefusal(t, err, kerr.ClusterAuthorizationFailed)
			altered, err := other.AlterUserSCRAMs(s.ctx, []kadm.DeleteSCRAM{{User: "alice", Mechanism: kadm.ScramSha256}}, nil)
			wantRefusal(t, errors.Join(err, altered.Error()), kerr.ClusterAuthorizationFailed)
		}
	}
}

func TestAWrongPasswordAndAnUnknownUserLookAlike(t *testing.T) {
	s := runSecured(t, rig.SecurityOptions{Protocol: "SASL_PLAINTEXT"})
	for _, mechanism := range rig.Mechanisms[:3] {
		must(t, s.logsIn(mechanism, rig.Admin, rig.Password(rig.Admin)))
		wrong, unknown := s.logsIn(mechanism, rig.Admin, rig.Password("other")), s.logsIn(mechanism, rig.Password("x"), "x")
		wantRefusal(t, wrong, kerr.SaslAuthenticationFailed)
		if unknown == nil || wrong.Error() != unknown.Error() {
			t.Errorf("%s: %v, but %v", mechanism, wrong, unknown)
		}
	}
	s.says(`wrong password for user \"admin\"`)
}

func TestUsersAreChangedAtOnceAndKept(t *testing.T) {
	s := runSecured(t, rig.SecurityOptions{Protocol: "SASL_PLAINTEXT"})
	admin := kadm.NewClient(s.as(rig.Admin, "PLAIN"))
	alter := func(deletion []kadm.DeleteSCRAM, set ...kadm.UpsertSCRAM) error {
		results, err := admin.AlterUserSCRAMs(s.ctx, deletion, set)
		must(t, err)
		return results.Error()
	}
	bob := func(password string) kadm.UpsertSCRAM {
		return kadm.UpsertSCRAM{User: "bob,=é", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}
	}
	must(t, alter(nil, bob("password-of-old")))
	must(t, s.logsIn("PLAIN", "bob,=é", "password-of-old"))
	must(t, alter(nil, bob("password-of-new")))
	wantRefusal(t, s.logsIn("PLAIN", "bob,=é", "password-of-old"), kerr.SaslAuthenticationFailed)
	wantRefusal(t, s.logsIn("SCRAM-SHA-512", "bob,=é", "password-of-new"), kerr.SaslAuthenticationFailed)
	wantRefusal(t, alter(nil, bob("a"), bob("b")), kerr.DuplicateResource)
	wantRefusal(t, alter(nil, kadm.UpsertSCRAM{User: "weak", Mechanism: kadm.ScramSha256, Iterations: 1, Salt: []byte("s"), SaltedPassword: make([]byte, 32)}), kerr.UnacceptableCredential)
	wantRefusal(t, alter([]kadm.DeleteSCRAM{{User: "nobody", Mechanism: kadm.ScramSha256}}), kerr.ResourceNotFound)
	must(t, alter([]kadm.DeleteSCRAM{{User: rig.Admin, Mechanism: kadm.ScramSha256}, {User: rig.Admin, Mechanism: kadm.ScramSha512}}))

	must(t, s.Close())
	s.start()
	wantRefusal(t, s.logsIn("PLAIN", rig.Admin, rig.Password(rig.Admin)), kerr.SaslAuthenticationFailed) // though its file still names it
	users, err := kadm.NewClient(s.connect(kgo.SASL(rig.Login("SCRAM-SHA-256", "bob,=é", "password-of-new")))).DescribeUserSCRAMs(s.ctx)
	if len(users) != 1 || err != nil || !slices.Equal(users["bob,=é"].CredInfos, []kadm.CredInfo{{Mechanism: kadm.ScramSha256, Iterations: 4096}}) {
		t.Errorf("the users are %v: %v", users, err)
	}
	must(t, filepath.WalkDir(s.options.Config.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, _ := os.ReadFile(path)
		if info, err := entry.Info(); err == nil && (info.Mode().Perm()&0o007 != 0 || bytes.Contains(content, []byte("password-of"))) {
			t.Errorf("%s has the mode %v, or holds a password", path, info.Mode())
		}
		return nil
	}))
}

// wire is a connection on which a test sends its own frames.
type wire struct {
	net.Conn
	t *testing.T
}

func (s *secured) dial() wire {
	socket, err := net.Dial("tcp", s.Addr())
	must(s.t, err)
	must(s.t, socket.SetDeadline(time.Now().Add(time.Minute)))
	s.t.Cleanup(func() { socket.Close() })
	return wire{socket, s.t}
}

func (w wire) receive() ([]byte, error) {
	var size uint32
	if err := binary.Read(w, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(w, frame)
	return frame, err
}

// ask takes only versions that are not flexible, and returns nil if the connection has ended.
func (w wire) ask(request kmsg.Request) kmsg.Response {
	_, _ = w.Write(new(kmsg.RequestFormatter).AppendRequest(nil, request, 1)) // the read fails too
	frame, err := w.receive()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatal("the broker neither answered nor hung up")
	}
	if err != nil {
		return nil
	}
	response := request.ResponseKind()
	must(w.t, response.ReadFrom(frame[4:]))
	return response
}

func (w wire) logIn(user string) *kmsg.SASLAuthenticateResponse {
	w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	return w.ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00" + user + "\x00" + rig.Password(user))}).(*kmsg.SASLAuthenticateResponse)
}

func (w wire) served() bool { return w.ask(new(kmsg.MetadataRequest)) != nil }

func TestNothingIsServedBeforeALogin(t *testing.T) {
	s := runSecured(t, rig.SecurityOptions{Protocol: "SASL_PLAINTEXT"}, "sasl.server.max.receive.size=1024")
	for _, a := range apis() {
		if request := a.Key.Request(); request != nil && a.Key != kmsg.ApiVersions && a.Key != kmsg.SASLHandshake {
			request.SetVersion(a.Oldest)
			if s.dial().ask(request) != nil {
				t.Errorf("%s was answered", a.Name)
			}
		}
	}
	s.says("a Produce request came before authentication; set security.protocol=SASL_PLAINTEXT")
	if w := s.dial(); w.logIn("nobody").ErrorCode != kerr.SaslAuthenticationFailed.Code || w.served() {
		t.Error("a failed login left the connection open")
	}
	if w := s.dial(); w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}) == nil || w.served() {
		t.Error("a handshake alone was enough")
	}
	w := s.dial()
	w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	if w.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: make([]byte, 1024)}) != nil || s.dial().ask(&kmsg.SASLHandshakeRequest{Mechanism: strings.Repeat("x", 1024)}) != nil {
		t.Error("a frame over the limit was read")
	}
	reply := s.dial().ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"}).(*kmsg.SASLHandshakeResponse)
	if reply.ErrorCode != kerr.UnsupportedSaslMechanism.Code || !slices.Equal(reply.SupportedMechanisms, rig.Mechanisms) {
		t.Errorf("an unknown mechanism gives %+v", reply)
	}
}

func TestASilentClientIsDropped(t *testing.T) {
	for _, name := range []string{"SSL", "SASL_PLAINTEXT"} {
		s := runSecured(t, rig.SecurityOptions{Protocol: name}, "connection.authentication.timeout.ms=1")
		if _, err := s.dial().receive(); !errors.Is(err, io.EOF) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTheFirstHandshakeTakesBareTokens(t *testing.T) {
	s := runSecured(t, rig.SecurityOptions{Protocol: "SASL_PLAINTEXT"})
	for password, right := range map[string]bool{rig.Password(rig.Admin): true, "other": false} {
		w := s.dial()
		w.ask(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		must(t, protocol.WriteToken(w, []byte("\x00admin\x00"+password)))
		if _, err := w.receive(); (err == nil) != right || w.served() != right {
			t.Errorf("with the right password: %t; %v", right, err)
		}
	}
}

func TestALoginExpiresUnlessItIsRepeated(t *testing.T) {
	s := runSecured(t, rig.SecurityOptions{Protocol: "SASL_PLAINTEXT", Users: []string{"alice"}}, "connections.max.reauth.ms=3600000")
	w := s.dial()
	for range 2 {
		if reply := w.logIn("alice"); reply.SessionLifetimeMillis != 3_600_000 || !w.served() {
			t.Fatalf("the login gives %+v", reply)
		}
	}
	if w.logIn(rig.Admin).ErrorCode != kerr.SaslAuthenticationFailed.Code || w.served() {
		t.Error("a connection changed its user")
	}
	s = runSecured(t, rig.SecurityOptions{Protocol: "SASL_PLAINTEXT"}, "connections.max.reauth.ms=1")
	w = s.dial()
	if w.logIn(rig.Admin).ErrorCode != 0 {
		t.Fatal("the login failed")
	}
	for w.served() { // until it expires, or the connection's deadline fails the test
	}
	s.says("the login of User:admin has expired")
}

func TestEachListenerGivesItsOwnAddressAndNamesTheWrongProtocol(t *testing.T) {
	s := runSecured(t, rig.SecurityOptions{Protocol: "SSL"}, "listeners=CLIENT://127.0.0.1:0,PLAINTEXT://127.0.0.1:0", "advertised.listeners=PLAINTEXT://localhost:1",
		"offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1")
	plain := kgo.SeedBrokers(s.server.Listeners[1].Addr().String())
	for client, want := range map[*kgo.Client]string{s.as("", ""): "127.0.0.1", s.connect(plain): "localhost"} {
		seed := client.SeedBrokers()[0]
		cluster, err := kmsg.NewPtrMetadataRequest().RequestWith(s.ctx, seed)
		must(t, err)
		described, err := kmsg.NewPtrDescribeClusterRequest().RequestWith(s.ctx, seed)
		must(t, err)
		if cluster.Brokers[0].Host != want || described.Brokers[0].Host != want {
			t.Errorf("got %v and %v, want %s", cluster.Brokers, described.Brokers, want)
		}
		for _, kind := range []int8{0, 1} {
			found, err := (&kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKeys: []string{"key"}}).RequestWith(s.ctx, seed)
			must(t, err)
			if got := found.Coordinators[0]; got.Host != want || got.Port != cluster.Brokers[0].Port {
				t.Errorf("the coordinator is given as %+v, want %+v", got, cluster.Brokers[0])
			}
		}
	}
	if s.dial().served() || s.as("", "", plain).Ping(s.ctx) == nil {
		t.Error("the wrong protocol was served")
	}
	s.says("this is not TLS")
	s.says("this is TLS, and the port is plaintext")
	wantRefusal(t, s.connect(plain, kgo.SASL(rig.Login("PLAIN", "a", "b"))).Ping(s.ctx), kerr.IllegalSaslState)
}

func TestCertificatesAreCheckedAndReloaded(t *testing.T) {
	s := runSecured(t, rig.SecurityOptions{Protocol: "SSL", MutualTLS: true})
	other, err := rig.NewSecurity(t.TempDir(), s.SecurityOptions)
	must(t, err)
	reaches := func(trusts, shows *rig.Security) bool {
		config, err := shows.TLS("alice")
		must(t, err)
		config.RootCAs = trusts.Authority.Pool()
		return s.connect(kgo.DialTLSConfig(config)).Ping(s.ctx) == nil
	}
	if reaches(s.Security, other) || s.connect(kgo.DialTLSConfig(&tls.Config{RootCAs: s.Authority.Pool()})).Ping(s.ctx) == nil {
		t.Error("a client with a stranger's certificate, or none, was served")
	}
	must(t, os.WriteFile(s.BrokerFile, []byte("half of a file"), 0o600))
	if !reaches(s.Security, s.Security) {
		t.Error("a bad file replaced a good certificate")
	}
	s.says("cannot reload")
	trusted, err := os.ReadFile(other.Authority.File)
	must(t, errors.Join(err, os.Rename(other.BrokerFile, s.BrokerFile), os.WriteFile(s.Authority.File, trusted, 0o600)))
	if !reaches(other, other) || reaches(other, s.Security) {
		t.Error("the new files are not in force")
	}
}

func TestAKeyInTheSettingsIsUsedAndNeverDescribed(t *testing.T) {
	other, err := rig.NewSecurity(t.TempDir(), rig.SecurityOptions{Protocol: "SSL"})
	must(t, err)
	content, err := os.ReadFile(other.BrokerFile)
	must(t, err)
	text := strings.ReplaceAll(string(content), "\n", "") // as after backslashes in a file
	s := runSecured(t, other.SecurityOptions, "ssl.keystore.location=", "ssl.keystore.key="+text, "ssl.keystore.certificate.chain="+text)
	request := &kmsg.DescribeConfigsRequest{IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"}}}
	reply, err := request.RequestWith(s.ctx, s.connect(kgo.DialTLSConfig(&tls.Config{RootCAs: other.Authority.Pool()})))
	must(t, err)
	if all := reply.AppendTo(nil); bytes.Contains(all, []byte("BEGIN")) || !bytes.Contains(all, []byte("ssl.keystore.key")) {
		t.Error("the key is shown, or its setting is not")
	}
}

func TestTheHTTPPortAsksWhatTheListenerAsks(t *testing.T) {
	for _, how := range []rig.SecurityOptions{{Protocol: "SASL_SSL"}, {Protocol: "SASL_PLAINTEXT"}, {Protocol: "SSL", MutualTLS: true}} {
		s := runSecured(t, how)
		own, err := s.TLS(rig.Admin)
		must(t, err)
		scheme, nobody := "http", &tls.Config{RootCAs: s.Authority.Pool()}
		if own != nil {
			scheme = "https"
		}
		want := func(status int, scheme, path string, config *tls.Config, authorization string) {
			t.Helper()
			request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, scheme+"://"+s.HTTPAddr()+path, nil)
			must(t, err)
			request.Header.Set("Authorization", authorization)
			if !strings.HasPrefix(authorization, "Bearer") && authorization != "" {
				request.SetBasicAuth(rig.Admin, authorization)
			}
			reply, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
			must(t, err)
			reply.Body.Close()
			if reply.StatusCode != status {
				t.Errorf("%s: %s %s gives %d, want %d", how.Protocol, scheme, path, reply.StatusCode, status)
			}
		}
		token, err := s.Authority.Token(rig.Claims("alice"))
		must(t, err)
		want(http.StatusOK, "http", "/healthz", nil, "")
		want(http.StatusOK, scheme, "/readyz", nobody, "")
		want(http.StatusOK, scheme, "/metrics", own, rig.Password(rig.Admin))
		want(http.StatusOK, scheme, "/metrics", own, "Bearer "+token)
		if own != nil {
			want(http.StatusBadRequest, "http", "/metrics", nil, rig.Password(rig.Admin))
		}
		refusal := http.StatusUnauthorized
		if how.MutualTLS {
			refusal = http.StatusForbidden
		}
		for _, wrong := range []string{"", "other", "Bearer " + token[:len(token)-4]} {
			want(refusal, scheme, "/metrics", nobody, wrong)
			want(refusal, scheme, "/healthz/../metrics", nobody, wrong)
		}
	}
}
