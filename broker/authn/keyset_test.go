package authn

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/text/encoding/unicode"

	"millrace/test/rig"
)

func TestKeySetsAsIssuersPublishThem(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	must(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, nil)
	must(t, err)
	token, err := jwt.Signed(signer).Claims(rig.Claims("alice")).Serialize()
	must(t, err)
	set := func(n string) string { return fmt.Sprintf(`{"keys":[{"kty":"RSA","e":"AQAB","n":%q}]}`, n) }
	plain := set(base64.RawURLEncoding.EncodeToString(key.N.Bytes()))
	for name, text := range map[string]string{
		"plain":           plain,
		"padded":          set(base64.URLEncoding.EncodeToString(key.N.Bytes())),
		"standard base64": set(base64.StdEncoding.EncodeToString(key.N.Bytes())),
		"a leading zero":  set(base64.URLEncoding.EncodeToString(append([]byte{0}, key.N.Bytes()...))),
		"a mark":          "\ufeff" + plain,
		"UTF-16":          utf16Of(t, plain, unicode.UseBOM),
	} {
		t.Run(name, func(t *testing.T) {
			_, err := newAuthenticator(t, "file:"+fileOf(t, text)).tokens.check(t.Context(), token)
			must(t, err)
		})
	}
	if _, err := parseKeys([][]byte{[]byte(set("?"))}); err == nil || !strings.Contains(err.Error(), "key 1: illegal base64") {
		t.Errorf("a damaged key gives %v", err)
	}
}

func TestADamagedKeySetKeepsItsKeysAndAnEmptiedOneDoesNot(t *testing.T) {
	for text, keeps := range map[string]bool{
		`{"keys":[{"kty"`: true, `{"error":"busy"}`: true, "<html>": true,
		"\n": false, "{}": false, `{"keys":null}`: false, `{"keys":[{"kty":"oct","k":"AAAA"}]}`: false,
	} {
		authority := newAuthority(t, "a")
		a := newAuthenticator(t, "file:"+authority.KeysFile)
		token, err := authority.Token(rig.Claims("alice"))
		must(t, err)
		must(t, os.WriteFile(authority.KeysFile, []byte(text), 0o600))
		if _, err := a.tokens.check(t.Context(), token); (err == nil) != keeps {
			t.Errorf("after %q the token gives %v", text, err)
		}
	}
}
