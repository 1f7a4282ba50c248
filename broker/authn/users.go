package authn

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/rs/zerolog"
	"github.com/xdg-go/scram"

	"millrace/broker/config"
	"millrace/broker/metadata"
)

// Kafka's bounds on a credential's iterations.
const (
	MinIterations = 4096
	MaxIterations = 16384
)

// ScramMechanisms are in the order of their numbers on the wire, which count from 1.
var ScramMechanisms = []string{config.ScramSHA256, config.ScramSHA512}

func hashOf(mechanism string) scram.HashGeneratorFcn {
	if mechanism == config.ScramSHA512 {
		return scram.SHA512
	}
	return scram.SHA256
}

func sign(hash scram.HashGeneratorFcn, key []byte, text string) []byte {
	mac := hmac.New(hash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func digest(hash scram.HashGeneratorFcn, data []byte) []byte {
	h := hash()
	h.Write(data)
	return h.Sum(nil)
}

// NewSalt is random.
func NewSalt() []byte { return []byte(rand.Text()) }

// SaltPassword is the slow step. As in Kafka, the password's bytes are taken as they are.
func SaltPassword(mechanism, password string, salt []byte, iterations int) ([]byte, error) {
	hash := hashOf(mechanism)
	return pbkdf2.Key(hash, password, salt, iterations, hash().Size())
}

// NewCredential takes what a client sends to set a password.
func NewCredential(mechanism string, salted, salt []byte, iterations int) (metadata.Credential, error) {
	const maxSaltBytes = 1024
	hash := hashOf(mechanism)
	switch {
	case iterations < MinIterations || iterations > MaxIterations:
		return metadata.Credential{}, fmt.Errorf("iterations must be from %d to %d", MinIterations, MaxIterations)
	case len(salt) == 0 || len(salt) > maxSaltBytes:
		return metadata.Credential{}, fmt.Errorf("a salt has 1 to %d bytes", maxSaltBytes)
	case len(salted) != hash().Size():
		return metadata.Credential{}, fmt.Errorf("a salted password for %s has %d bytes", mechanism, hash().Size())
	}
	return metadata.Credential{
		Salt: append([]byte(nil), salt...), Iterations: iterations,
		StoredKey: digest(hash, sign(hash, salted, "Client Key")), ServerKey: sign(hash, salted, "Server Key"),
	}, nil
}

func derive(mechanism, password string, salt []byte, iterations int) (metadata.Credential, error) {
	salted, err := SaltPassword(mechanism, password, salt, iterations)
	if err != nil {
		return metadata.Credential{}, err
	}
	return NewCredential(mechanism, salted, salt, iterations)
}

// CheckName says why a user may not have a name.
func CheckName(name string) error {
	if name == "" || len(name) > 255 || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return errors.New("a user's name has 1 to 255 bytes of UTF-8, and no control characters")
	}
	return nil
}

// ReadUsers reads NAME=PASSWORD lines. Its errors name no user, since a line may be a stray password.
func ReadUsers(path string, logger zerolog.Logger) (map[string]metadata.User, error) {
	warnIfPublic(logger, path)
	lines, err := config.ReadProperties(path)
	if err != nil {
		return nil, err
	}
	users := map[string]metadata.User{}
	for i, line := range lines {
		password := strings.TrimSpace(line.Value)
		if CheckName(line.Name) != nil || password == "" {
			return nil, fmt.Errorf("%s: entry %d is not NAME=PASSWORD", path, i+1)
		}
		users[line.Name] = metadata.User{}
		for _, mechanism := range ScramMechanisms {
			if users[line.Name][mechanism], err = derive(mechanism, password, NewSalt(), MinIterations); err != nil {
				return nil, err
			}
		}
	}
	if len(users) == 0 {
		return nil, fmt.Errorf("%s names no user; write NAME=PASSWORD", path)
	}
	return users, nil
}

// Users checks passwords.
type Users struct {
	find    func(name string) metadata.User
	key     []byte        // of this process
	hashing chan struct{} // leaves half of the processors to clients that have logged in
	proven  sync.Map      // by name, a signature of the last right password and the credential that it matched
}

// NewUsers takes a function that gives a user's credentials as they are now, or nil.
func NewUsers(find func(name string) metadata.User) *Users {
	return &Users{find: find, key: NewSalt(), hashing: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2))}
}

// credential makes one up for an unknown user, who is then refused just as a wrong password is.
func (u *Users) credential(name, mechanism string) (_ metadata.Credential, known bool) {
	if c, ok := u.find(name)[mechanism]; ok {
		return c, true
	}
	salt := saltEncoding.EncodeToString(sign(sha256.New, u.key, mechanism+name))[:len(u.key)]
	return metadata.Credential{Salt: []byte(salt), Iterations: MinIterations}, false
}

func wrongPassword(name, mechanism string, known bool) error {
	cause := fmt.Errorf("wrong password for user %.100q", name)
	if !known { // the name is left out, since people type passwords there
		cause = fmt.Errorf("no such user for %s", mechanism)
	}
	return &Refusal{"wrong user name or password", cause}
}

// Check takes the slow step only for a password that it has not yet seen to be right.
func (u *Users) Check(ctx context.Context, name, password string) error {
	user, mechanisms := u.find(name), []string{}
	for _, mechanism := range ScramMechanisms {
		if _, has := user[mechanism]; has {
			mechanisms = append(mechanisms, mechanism)
		}
	}
	// With two different passwords, the stronger mechanism's counts.
	mechanism := config.ScramSHA512
	if len(mechanisms) == 1 {
		mechanism = mechanisms[0]
	}
	stored, known := u.credential(name, mechanism)
	proof := sign(sha256.New, u.key, string(stored.StoredKey)+password)
	if last, ok := u.proven.Load(name); ok && known && hmac.Equal(last.([]byte), proof) {
		return nil
	}
	select {
	case u.hashing <- struct{}{}:
		defer func() { <-u.hashing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	given, err := derive(mechanism, password, stored.Salt, stored.Iterations)
	if err != nil || !known || !hmac.Equal(given.StoredKey, stored.StoredKey) {
		return wrongPassword(name, config.Plain, known)
	}
	u.proven.Store(name, proof)
	return nil
}
