package metadata

import (
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/protocol"
)

// Credential is what SCRAM keeps of a password. It is not enough to log in with.
type Credential struct {
	Salt       []byte `json:"salt"`
	Iterations int    `json:"iterations"`
	StoredKey  []byte `json:"storedKey"`
	ServerKey  []byte `json:"serverKey"`
}

// User has a credential for each of one or more SCRAM mechanisms, by name.
type User map[string]Credential

// maxUsers bounds what every node keeps in memory and in each checkpoint.
const maxUsers = 100_000

// AlterUser changes a user's credentials, all or none. A user who is left with none is deleted.
type AlterUser struct {
	Name   string   `json:"name"`
	Set    User     `json:"set,omitempty"`
	Delete []string `json:"delete,omitempty"` // mechanisms
}

func (c *AlterUser) apply(s *State) error {
	if s.Users[c.Name] == nil && len(c.Set) > 0 && len(s.Users) >= maxUsers {
		return protocol.Errorf(kerr.PolicyViolation, "a cluster has at most %d users", maxUsers)
	}
	user := writable(s.Users[c.Name])
	for _, mechanism := range c.Delete {
		if _, has := user[mechanism]; !has {
			return protocol.Errorf(kerr.ResourceNotFound, "user %.100q has no %s credential", c.Name, mechanism)
		}
		delete(user, mechanism)
	}
	maps.Copy(user, c.Set)
	s.Users = writable(s.Users)
	s.Users[c.Name] = user
	if len(user) == 0 {
		delete(s.Users, c.Name)
	}
	return nil
}

// setFirstUsers does nothing to a cluster that has ever had a user.
func (s *State) setFirstUsers(users map[string]User) {
	if s.Users == nil {
		s.Users = users
	}
}
