package security

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/api"
	"millrace/broker/authn"
	"millrace/broker/authz"
	"millrace/broker/errcode"
	"millrace/broker/metadata"
	"millrace/broker/server"
	"millrace/protocol"
)

// DescribeUsers serves DescribeUserScramCredentials.
func (h *Handler) DescribeUsers(c *server.Conn, request *kmsg.DescribeUserSCRAMCredentialsRequest,
	response *kmsg.DescribeUserSCRAMCredentialsResponse,
) {
	if err := c.Require(authz.ClusterDescribe, acl.ClusterName); err != nil {
		response.ErrorCode, response.ErrorMessage = errcode.Describe(err)
		for range request.Users { // Kafka names none of them
			response.Results = append(response.Results,
				kmsg.DescribeUserSCRAMCredentialsResponseResult{ErrorCode: response.ErrorCode, ErrorMessage: response.ErrorMessage})
		}
		return
	}
	response.ErrorMessage = new("") // as in Kafka
	users := h.Access.AllUsers()
	var names []string
	for _, asked := range request.Users {
		names = append(names, asked.Name)
	}
	if names == nil {
		names = slices.Sorted(maps.Keys(users))
	}
	api.EachDistinct(names, func(name string) string { return name }, func(name string, repeated bool) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name, ErrorMessage: new("")}
		switch {
		case repeated:
			err := protocol.Errorf(kerr.DuplicateResource, "user %.100q is named twice", name)
			result.ErrorCode, result.ErrorMessage = errcode.Describe(err)
		case users[name] == nil:
			err := protocol.Errorf(kerr.ResourceNotFound, "user %.100q does not exist", name)
			result.ErrorCode, result.ErrorMessage = errcode.Describe(err)
		}
		for i, mechanism := range authn.ScramMechanisms {
			if credential, has := users[name][mechanism]; has && !repeated {
				result.CredentialInfos = append(result.CredentialInfos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{
					Mechanism: int8(i + 1), Iterations: int32(credential.Iterations),
				})
			}
		}
		response.Results = append(response.Results, result)
	})
}

// userChange is all that one request asks for one user.
type userChange struct {
	metadata.AlterUser
	err error
}

// add adds a credential to set, or one to delete if set is nil. Unlike Kafka, it takes both mechanisms in one request.
func (u *userChange) add(number int8, set *kmsg.AlterUserSCRAMCredentialsRequestUpsertion) error {
	if err := authn.CheckName(u.Name); err != nil {
		return protocol.Errorf(kerr.UnacceptableCredential, "%v", err)
	}
	if number < 1 || int(number) > len(authn.ScramMechanisms) {
		return protocol.Errorf(kerr.UnsupportedSaslMechanism, "unknown SCRAM mechanism %d", number)
	}
	mechanism := authn.ScramMechanisms[number-1]
	if _, has := u.Set[mechanism]; has || len(u.Delete) > 0 && (set != nil || slices.Contains(u.Delete, mechanism)) {
		return protocol.Errorf(kerr.DuplicateResource, "one request may not alter a credential twice, or both set and delete a user's")
	}
	if set == nil {
		u.Delete = append(u.Delete, mechanism)
		return nil
	}
	credential, err := authn.NewCredential(mechanism, set.SaltedPassword, set.Salt, int(set.Iterations))
	if err != nil {
		return protocol.Errorf(kerr.UnacceptableCredential, "%v", err)
	}
	u.Set[mechanism] = credential
	return nil
}

func userChanges(request *kmsg.AlterUserSCRAMCredentialsRequest) (all []*userChange) {
	byName := map[string]*userChange{}
	add := func(name string, mechanism int8, set *kmsg.AlterUserSCRAMCredentialsRequestUpsertion) {
		if byName[name] == nil {
			byName[name] = &userChange{AlterUser: metadata.AlterUser{Name: name, Set: metadata.User{}}}
			all = append(all, byName[name])
		}
		if u := byName[name]; u.err == nil {
			u.err = u.add(mechanism, set)
		}
	}
	for _, d := range request.Deletions {
		add(d.Name, d.Mechanism, nil)
	}
	for _, u := range request.Upsertions {
		add(u.Name, u.Mechanism, &u)
	}
	return all
}

// AlterUsers serves AlterUserScramCredentials. It answers once revoked logins on this node have been closed.
func (h *Handler) AlterUsers(c *server.Conn, request *kmsg.AlterUserSCRAMCredentialsRequest,
	response *kmsg.AlterUserSCRAMCredentialsResponse,
) {
	ctx, cancel := context.WithTimeout(c.Context(), server.DefaultTimeout)
	defer cancel()
	refusal := c.Require(authz.ClusterAlter, acl.ClusterName)
	if refusal == nil {
		refusal = h.Access.StoreFirstUsers(ctx) // or they would be lost to this change
	}
	for _, u := range userChanges(request) {
		u.err = cmp.Or(refusal, u.err)
		if u.err == nil {
			u.err = c.ChangeUser(u.Name, func() error { return h.Cluster.Controller.Propose(ctx, metadata.Command{AlterUser: &u.AlterUser}) })
			detail := fmt.Sprintf("user %q: set %v, delete %v", u.Name, slices.Sorted(maps.Keys(u.Set)), u.Delete)
			c.AuditChange(acl.Cluster, acl.ClusterName, detail, u.err)
		}
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: u.Name}
		result.ErrorCode, result.ErrorMessage = errcode.Describe(u.err)
		response.Results = append(response.Results, result)
	}
	h.Access.Apply()
}
