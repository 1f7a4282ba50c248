package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"millrace/test/rig"
)

func TestCommandsExchangeClientCredentialsForOneToken(t *testing.T) {
	t.Parallel()
	binary, buildErr := rig.Binary()
	security, err := rig.NewSecurity(t.TempDir(), rig.SecurityOptions{Protocol: "SASL_PLAINTEXT"})
	if err = errors.Join(buildErr, err); err != nil {
		t.Fatal(err)
	}
	b, err := rig.Start(rig.Options{Kind: rig.Millrace, Dir: t.TempDir(), Security: security})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Kill()
	var asked atomic.Int32
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		switch {
		case r.URL.Path == "/moved":
			http.Redirect(w, r, "/token", http.StatusTemporaryRedirect)
		case r.PostFormValue("scope") != "read write":
			w.WriteHeader(http.StatusBadRequest)
		default:
			security.Authority.Issuer().ServeHTTP(w, r)
		}
	}))
	defer issuer.Close()

	const (
		java       = `sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required clientId=alice clientSecret="password-of-alice" scope="read write";`
		librdkafka = "sasl.oauthbearer.method=oidc\nsasl.oauthbearer.scope=read write\nsasl.oauthbearer.client.id=alice\nsasl.oauthbearer.client.secret="
	)
	for _, c := range []struct{ path, login, wantErr string }{
		{"/token", java, ""},
		{"/token", librdkafka + rig.Password("alice"), ""},
		{"/token", librdkafka + rig.Password("bob"), "the issuer gave no token (status 401)"},
		{"/moved", java, "the issuer gave no token (status 307)"},
	} {
		file := filepath.Join(t.TempDir(), "client.properties")
		text := "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=" + issuer.URL + c.path +
			"\n" + c.login
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, command := range [][]string{{"topic", "list"}, {"cluster", "status"}} { // each logs in by its own means
			asked.Store(0)
			printed, err := exec.CommandContext(t.Context(), binary, append(command, "-b", b.Addr, "--command-config", file)...).CombinedOutput()
			if (err == nil) != (c.wantErr == "") || !strings.Contains(string(printed), c.wantErr) ||
				strings.Contains(string(printed), "password-of") {
				t.Errorf("%v with %q ended with %v, want %q:\n%s", command, text, err, c.wantErr, printed)
			}
			if err == nil && asked.Load() != 1 {
				t.Errorf("%v asked for %d tokens", command, asked.Load())
			}
		}
	}
}
