package metadata

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/acl"
	"millrace/protocol"
)

// MaxACLs bounds the metadata, and the time for which a change rebuilds each node's index.
const MaxACLs = 100_000

// ChangeACLs adds and removes entries. One that is already there, or already gone, is not an error.
type ChangeACLs struct {
	Add    []acl.Entry `json:"add,omitempty"`
	Remove []acl.Entry `json:"remove,omitempty"`
}

func (c *ChangeACLs) apply(s *State) error {
	for _, e := range c.Add {
		if err := e.Check(); err != nil {
			return err
		}
	}
	s.ACLs = s.ACLs.Without(c.Remove).With(c.Add)
	if s.ACLs.Len() > MaxACLs {
		return protocol.Errorf(kerr.PolicyViolation, "a cluster may have %d ACLs; a prefixed one can stand for many", MaxACLs)
	}
	return nil
}
