package client

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"millrace/broker/config/clientfile"
	"millrace/cmd/millrace/internal/exit"
)

// A tokenSource gives the token for each of a command's connections.
type tokenSource struct {
	settings clientfile.Settings
	mu       struct {
		sync.Mutex
		token string
		stale time.Time
	}
}

// token returns an OAUTHBEARER token. A file is read each time, since tokens are renewed there. A token from an issuer
// is reused for half of its lifetime, since issuers limit how often they may be asked.
func (s *tokenSource) token(ctx context.Context) (string, error) {
	if path, isFile := strings.CutPrefix(s.settings.TokenURL, "file:"); isFile {
		return readSecretFile(strings.TrimPrefix(path, "//"))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now(); !now.Before(s.mu.stale) {
		token, life, err := requestToken(ctx, s.settings)
		if err != nil {
			return "", err
		}
		s.mu.token, s.mu.stale = token, now.Add(life/2)
	}
	return s.mu.token, nil
}

// requestToken uses OAuth's client credentials grant. The lifetime is 0 if the issuer does not state it. The id and
// secret are sent as they are; golang.org/x/oauth2 would URL-encode them, which not every issuer undoes.
func requestToken(ctx context.Context, s clientfile.Settings) (token string, life time.Duration, _ error) {
	form := url.Values{"grant_type": {"client_credentials"}}
	if s.Scope != "" {
		form.Set("scope", s.Scope)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.TokenURL, strings.NewReader(form.Encode()))
	if err != nil {
		return "", 0, exit.Usagef("sasl.oauthbearer.token.endpoint.url is not a URL")
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.SetBasicAuth(s.ClientID, s.ClientSecret)
	issuer := http.Client{
		Timeout:       retryTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }, // a redirect could lead off TLS
	}
	reply, err := issuer.Do(request)
	if err != nil {
		return "", 0, exit.Usagef("cannot fetch a token: %w", err)
	}
	defer func() { _ = reply.Body.Close() }()
	var grant struct {
		Token   string      `json:"access_token"`
		Seconds json.Number `json:"expires_in"` // some issuers quote it
	}
	if json.NewDecoder(io.LimitReader(reply.Body, maxLoginBytes)).Decode(&grant) != nil || grant.Token == "" {
		return "", 0, exit.Usagef("the issuer gave no token (status %d); check its URL and the client's id, secret and scope", reply.StatusCode)
	}
	life, _ = time.ParseDuration(grant.Seconds.String() + "s")
	return grant.Token, life, nil
}
