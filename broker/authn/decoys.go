package authn

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"

	"millrace/broker/metadata"
)

// An unknown user is given made-up credentials, called decoys here. SCRAM shows a credential's salt and iterations
// to anyone, and the time that PLAIN takes shows its hash and iterations, so a decoy copies all that from real users.

const hexadecimal = "0123456789abcdef"

// saltAlphabets are those in which tools write salts as text, with the smallest first.
var saltAlphabets = []string{
	hexadecimal,
	"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567",
	"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789",
	"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
}

// Kafka's Java tools make a salt by writing a random number of 130 bits in base 36.
const (
	javaSaltBits = 130
	javaSaltBase = 36
)

// credentialShape is what a client without the password can learn of a credential, but for its salt's randomness.
type credentialShape struct {
	iterations int
	java       bool // the salt is as Java's tools make it, and the other fields are unused
	length     int
	alphabet   string // empty for any bytes
}

func shapeOfCredential(c metadata.Credential) credentialShape {
	salt := string(c.Salt)
	if isJavaSalt(salt) {
		return credentialShape{iterations: c.Iterations, java: true}
	}
	shape := credentialShape{iterations: c.Iterations, length: len(salt)}
	for _, alphabet := range saltAlphabets {
		if strings.Trim(salt, alphabet) == "" {
			shape.alphabet = alphabet
			break
		}
	}
	return shape
}

// isJavaSalt misses about one in a billion: those that are far shorter than usual, or look like hexadecimal.
func isJavaSalt(salt string) bool {
	number, ok := new(big.Int).SetString(salt, javaSaltBase)
	return ok && number.BitLen() > javaSaltBits-40 && number.BitLen() <= javaSaltBits &&
		number.Text(javaSaltBase) == salt && strings.Trim(salt, hexadecimal) != ""
}

// decoy makes up a credential of this shape. The same key, name and mechanism always give the same one.
func (s credentialShape) decoy(key []byte, name, mechanism string) metadata.Credential {
	source := rand.NewChaCha8([32]byte(sign(sha256.New, key, "salt "+mechanism+" "+name)))
	if s.java {
		number := make([]byte, (javaSaltBits+7)/8)
		_, _ = source.Read(number) // it never fails
		number[0] >>= 8*len(number) - javaSaltBits
		return metadata.Credential{Salt: new(big.Int).SetBytes(number).Append(nil, javaSaltBase), Iterations: s.iterations}
	}
	salt := make([]byte, s.length)
	for i := range salt {
		n := source.Uint64()
		salt[i] = byte(n)
		if s.alphabet != "" {
			salt[i] = s.alphabet[n%uint64(len(s.alphabet))]
		}
	}
	return metadata.Credential{Salt: salt, Iterations: s.iterations}
}

// userShape is in the order of ScramMechanisms, and zero where a user has no credential.
type userShape [2]credentialShape

func shapeOfUser(user metadata.User) (shape userShape) {
	for i, mechanism := range ScramMechanisms {
		if c, has := user[mechanism]; has {
			shape[i] = shapeOfCredential(c)
		}
	}
	return shape
}

// mechanism is the one whose credential a plain password is checked against. Of two, the stronger counts.
func (s userShape) mechanism() string {
	if s[1] == (credentialShape{}) {
		return ScramMechanisms[0]
	}
	return ScramMechanisms[1]
}

// of returns the shape for a mechanism, or the other mechanism's if the user lacks that one.
func (s userShape) of(mechanism string) credentialShape {
	i := slices.Index(ScramMechanisms, mechanism)
	return cmp.Or(s[i], s[1-i])
}

// userShapes is the set of shapes that users have, each with a text to hash it by.
type userShapes map[userShape]string

func shapesOf(users map[string]metadata.User) userShapes {
	shapes := userShapes{}
	for _, user := range users {
		shape := shapeOfUser(user)
		if shapes[shape] == "" {
			shapes[shape] = fmt.Sprint(shape)
		}
	}
	return shapes
}

// pick chooses by rendezvous hashing, so a name keeps its shape while users come and go. Only the first or
// the last user of a shape changes the choice, and only for the names that get or had that shape.
func (shapes userShapes) pick(key []byte, name string) userShape {
	usual := credentialShape{iterations: MinIterations, length: saltBytes}
	best, highest := userShape{usual, usual}, []byte(nil)
	for shape, text := range shapes {
		score := sign(sha256.New, key, "shape "+text+" "+name)
		if bytes.Compare(score, highest) > 0 {
			best, highest = shape, score
		}
	}
	return best
}
