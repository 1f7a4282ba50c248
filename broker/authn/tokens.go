package authn

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/rs/zerolog"

	"millrace/broker/config"
)

const (
	fetchTimeout = 5 * time.Second
	maxKeysBytes = 1 << 20
)

// algorithms has none with a shared key, since the keys are public.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// tokens checks JSON Web Tokens.
type tokens struct {
	settings config.SASL
	keys     func(ctx context.Context, id string) keySet // fetches them again if none has the id
	lastKeys func() keySet                               // as keys last gave them
}

func openTokens(ctx context.Context, settings config.SASL, logger zerolog.Logger) (*tokens, error) {
	t := &tokens{settings: settings}
	u, err := url.Parse(settings.KeysURL)
	switch {
	case err != nil:
	case u.Scheme == "file":
		var file *watched[keySet]
		file, err = watch(logger, parseKeys, new(keySet), cmp.Or(u.Path, u.Opaque))
		t.keys, t.lastKeys = func(context.Context, string) keySet { return file.current() }, file.last
	default:
		remote := &remoteKeys{settings: settings, logger: logger}
		t.keys, t.lastKeys = remote.current, func() keySet { return remote.last.Load().keys }
		err = remote.fetch(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the keys at sasl.oauthbearer.jwks.endpoint.url: %w", err)
	}
	return t, nil
}

func (t *tokens) check(ctx context.Context, text string) (*Login, error) {
	token, err := jwt.ParseSigned(text, algorithms)
	if err != nil {
		return nil, errors.New("the token is not a JWT that is signed with RSA, ECDSA or EdDSA")
	}
	var claims jwt.Claims
	var all map[string]json.RawMessage
	header := token.Headers[0]
	keys := t.keys(ctx, header.KeyID)
	signer := slices.IndexFunc(keys, func(key signingKey) bool {
		return (header.KeyID == "" || header.KeyID == key.KeyID) && (key.Algorithm == "" || key.Algorithm == header.Algorithm) &&
			token.Claims(key.Key, &claims, &all) == nil
	})
	if signer < 0 {
		return nil, errors.New("the token is not signed by any of the issuer's keys")
	}
	now, skew := time.Now(), time.Duration(t.settings.ClockSkewSeconds)*time.Second
	expected := jwt.Expected{Issuer: t.settings.Issuer, AnyAudience: t.settings.Audiences, Time: now}
	if err := claims.ValidateWithLeeway(expected, skew); err != nil {
		return nil, fmt.Errorf("the token is refused: %w", err)
	}
	var name string
	if json.Unmarshal(all[t.settings.SubjectClaim], &name) != nil || CheckName(name) != nil || claims.Expiry == nil {
		return nil, fmt.Errorf("the token needs the claim exp, and a user's name in the claim %s", t.settings.SubjectClaim)
	}
	expires := claims.Expiry.Time()
	if expires.Before(now) {
		expires = expires.Add(skew)
	}
	key := keys[signer]
	return &Login{Principal: principal(name), Expires: expires, grace: rewriteGrace, revoked: func(time.Time) error {
		if !t.lastKeys().has(key) {
			return errKeyWithdrawn
		}
		return nil
	}}, nil
}

var errKeyWithdrawn = errors.New("the key that signed the token is no longer among the issuer's")

// remoteKeys are fetched again when they are old, or lack a token's key. They stay in force while the issuer is down.
type remoteKeys struct {
	settings config.SASL
	logger   zerolog.Logger
	last     atomic.Pointer[fetched]
	mu       struct {
		sync.Mutex
		tried time.Time
	}
}

type fetched struct {
	keys keySet
	at   time.Time
}

func (r *remoteKeys) current(ctx context.Context, id string) keySet {
	seen := r.last.Load()
	if !slices.ContainsFunc(seen.keys, func(key signingKey) bool { return id == "" || key.KeyID == id }) {
		r.mu.Lock()
	} else if time.Since(seen.at) < r.settings.KeysRefresh || !r.mu.TryLock() {
		return seen.keys
	}
	defer r.mu.Unlock()
	if r.last.Load() == seen && time.Since(r.mu.tried) >= r.settings.KeysPause {
		switch err := r.fetch(ctx); {
		case err == nil, errors.Is(err, context.Canceled):
		case isEmptied(err):
			r.logger.Error().Err(err).Msg("the issuer publishes no keys, so no token is accepted")
		default:
			r.logger.Error().Err(err).Msg("cannot fetch the keys for tokens; those fetched before stay in force")
		}
		r.mu.tried = time.Now()
	}
	return r.last.Load().keys
}

func (r *remoteKeys) fetch(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.settings.KeysURL, nil)
	if err != nil {
		return err
	}
	client := http.Client{
		Timeout: fetchTimeout, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }, // one could lead off TLS
	}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered with status %d", reply.StatusCode)
	}
	content, err := io.ReadAll(io.LimitReader(reply.Body, maxKeysBytes))
	if err != nil {
		return err
	}
	keys, err := parseKeys([][]byte{content})
	if err == nil || isEmptied(err) {
		r.last.Store(&fetched{keys, time.Now()})
	}
	return err
}
