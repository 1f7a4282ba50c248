package transport

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"strconv"
)

// The two ends sign different texts, so that neither's proof can be sent back to it.
const (
	callerRole = "millrace peer caller"
	calleeRole = "millrace peer callee"
)

// boundPrefix begins the nonce of a node that binds its proofs. Older releases take any nonce as it is,
// and every proof covers both nonces. So, as with the downgrade signal in TLS 1.3's random, whoever
// strips the prefix gets a proof that the other end does not accept.
const boundPrefix = "bound "

// newNonce names the node for which a caller's proof is meant.
func newNonce(to NodeID, random string) []byte {
	return fmt.Appendf(nil, "%s%d %s", boundPrefix, to, random)
}

// parseNonce gives NoNode and false for the nonce of an older release.
func parseNonce(nonce []byte) (to NodeID, bound bool) {
	rest, prefixed := bytes.CutPrefix(nonce, []byte(boundPrefix))
	number, _, _ := bytes.Cut(rest, []byte(" "))
	id, err := strconv.ParseInt(string(number), 10, 32)
	if !prefixed || err != nil {
		return NoNode, false
	}
	return NodeID(id), true
}

// transcript is what the proofs of one connection cover.
type transcript struct {
	callerNonce, calleeNonce []byte
	channel                  []byte // the channel binding; nil without TLS
}

// bound is false if either end runs an older release, whose proof covers only the nonces.
func (t transcript) bound() bool {
	_, caller := parseNonce(t.callerNonce)
	_, callee := parseNonce(t.calleeNonce)
	return caller && callee
}

func sign(key, text []byte) []byte {
	mac := hmac.New(sha256.New, key)
	_, _ = mac.Write(text) // a hash never fails
	return mac.Sum(nil)
}

func (t transcript) proof(secret []byte, role string) []byte {
	text := fmt.Appendf(nil, "%s %x %x", role, t.callerNonce, t.calleeNonce)
	if t.bound() {
		text = fmt.Appendf(text, " channel %x", t.channel)
	}
	return sign(secret, text)
}

// provenSecret is the secret with which the caller has made a proof, or nil.
func (t transcript) provenSecret(secrets [][]byte, proof []byte) []byte {
	for _, secret := range secrets {
		if hmac.Equal(proof, t.proof(secret, callerRole)) {
			return secret
		}
	}
	return nil
}

// helloKey signs the hello of one end. It never travels, and is nil unless the transcript is bound.
func (t transcript) helloKey(secret []byte, role string) []byte {
	if !t.bound() {
		return nil
	}
	return t.proof(secret, role+" hello key")
}
