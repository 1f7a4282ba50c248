package authn

import (
	"fmt"
	"maps"
	"reflect"
	"strings"
	"testing"

	"millrace/broker/config"
	"millrace/broker/metadata"
)

func usersOf(users map[string]metadata.User, key string) *Users {
	return NewUsers(func() Directory { return Directory{Users: users, SaltKey: key} }, FirstUsers{})
}

// outsiderSees is all that SCRAM and the time of PLAIN show of a name, but for the salts' randomness.
func outsiderSees(u *Users, name string) string {
	return fmt.Sprint(u.lookUp(name, forPassword).mechanism,
		shapeOfCredential(u.lookUp(name, config.ScramSHA256).stored), shapeOfCredential(u.lookUp(name, config.ScramSHA512).stored))
}

func TestUnknownNamesLookLikeEveryKindOfUserAndNoOther(t *testing.T) {
	credential := func(salt string, iterations int) metadata.Credential {
		return metadata.Credential{Salt: []byte(salt), Iterations: iterations}
	}
	users := map[string]metadata.User{
		"by the command line": {config.ScramSHA256: credential(strings.Repeat("\xf0", 24), 4096), config.ScramSHA512: credential(strings.Repeat("\xf1", 24), 4096)},
		"by Java":             {config.ScramSHA256: credential("1g6ygeel0aqcwhtxd822ahby9c", 8192)},
		"by Java too":         {config.ScramSHA256: credential("qtta94hx6g4sgdca39rdjn5sg", 8192)},
		"by base32":           {config.ScramSHA512: credential("MFRGGZDFMZTWQ2LKNNWG23TPOA", 16384)},
	}
	u, known, unknown, javaLengths := usersOf(users, "key"), map[string]bool{}, map[string]bool{}, map[int]bool{}
	for name := range users {
		known[outsiderSees(u, name)] = true
	}
	for i := range 100 {
		unknown[outsiderSees(u, fmt.Sprint(i))] = true
		if c := u.lookUp(fmt.Sprint(i), config.ScramSHA256).stored; c.Iterations == 8192 {
			javaLengths[len(c.Salt)] = true
		}
	}
	if len(known) != 3 || !maps.Equal(known, unknown) || !javaLengths[25] || !javaLengths[26] {
		t.Errorf("users look like %v,\nunknown names like %v,\nand Java's salts have the lengths %v", known, unknown, javaLengths)
	}

	// Another node has the same decoys, and a user like the others changes none.
	more := maps.Clone(users)
	more["new"] = users["by Java"]
	otherNode, otherCluster := usersOf(more, "key"), usersOf(users, "other")
	for i := range 100 {
		want := u.lookUp(fmt.Sprint(i), config.ScramSHA512)
		if !reflect.DeepEqual(otherNode.lookUp(want.name, want.mechanism), want) || reflect.DeepEqual(otherCluster.lookUp(want.name, want.mechanism), want) {
			t.Fatalf("the decoy for %d differs on another node, or not in another cluster", i)
		}
	}
}
