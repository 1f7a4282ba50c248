package authn

import (
	"cmp"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"millrace/internal/textfile"
)

// signingKey is one of an issuer's public keys.
type signingKey struct {
	jose.JSONWebKey
	thumbprint string
}

type keySet []signingKey

func (s keySet) has(key signingKey) bool {
	return slices.ContainsFunc(s, func(k signingKey) bool { return k.thumbprint == key.thumbprint })
}

// parseKeys skips the keys that it cannot use, as RFC 7517 asks.
func parseKeys(contents [][]byte) (keys keySet, _ error) {
	text, err := textfile.Decode(contents[0])
	if err != nil {
		return nil, err
	}
	var set map[string]json.RawMessage
	var listed []json.RawMessage
	err = json.Unmarshal([]byte(cmp.Or(strings.TrimSpace(text), "{}")), &set)
	if err != nil {
		return nil, fmt.Errorf("it is not a JSON Web Key Set: %w", err)
	}
	if len(set) > 0 && json.Unmarshal(set["keys"], &listed) != nil {
		return nil, errors.New(`it is not a JSON Web Key Set: it has no list "keys"`)
	}
	var skipped error
	for i, raw := range listed {
		key, err := parseKey(raw)
		if err != nil {
			skipped = fmt.Errorf("key %d: %w", i+1, err)
			continue
		}
		keys = append(keys, key)
	}
	if keys == nil {
		return nil, emptyError{fmt.Errorf("it has no public key for signatures: %w", cmp.Or(skipped, errors.New("it is empty")))}
	}
	return keys, nil
}

// toBase64URL rewrites the padded and the standard form of base64, which some issuers publish and Kafka takes.
var toBase64URL = strings.NewReplacer("=", "", "+", "-", "/", "_")

func parseKey(raw json.RawMessage) (signingKey, error) {
	var members map[string]json.RawMessage
	if json.Unmarshal(raw, &members) != nil {
		return signingKey{}, errors.New("it is not an object")
	}
	for _, name := range []string{"n", "e", "x", "y", "x5t", "x5t#S256"} {
		var value string
		if json.Unmarshal(members[name], &value) == nil {
			members[name], _ = json.Marshal(toBase64URL.Replace(value)) // a string always can be
		}
	}
	raw, _ = json.Marshal(members) // each member is valid JSON
	var key jose.JSONWebKey
	if err := key.UnmarshalJSON(raw); err != nil {
		return signingKey{}, err
	}
	public := key.Public()
	if key.Use != "" && key.Use != "sig" || !public.Valid() {
		return signingKey{}, errors.New("it is a shared key, or is meant for encryption")
	}
	thumbprint, err := public.Thumbprint(crypto.SHA256)
	return signingKey{public, string(thumbprint)}, err
}
