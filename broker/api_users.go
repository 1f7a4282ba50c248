package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/authn"
	"millrace/broker/metadata"
	"millrace/protocol"
)

// userDirectory has the first users until the cluster has its own, so that a broker that is ready lets them in.
func (b *Broker) userDirectory() authn.Directory {
	select {
	case <-b.opened:
	default:
		return authn.Directory{}
	}
	current := b.registered.Load() // an older state may lack users that the cluster has
	directory := authn.Directory{Users: b.accessState().Users, SaltKey: b.controller.State().SaltKey()}
	if directory.Users == nil && current {
		directory.Users = b.firstUsers
	}
	return directory
}

func (b *Broker) allUsers() map[string]metadata.User { return b.userDirectory().Users }

func (b *Broker) storeFirstUsers(ctx context.Context) error {
	if state := b.controller.State(); b.firstUsers == nil || state.Users != nil || state.Version < metadata.SecurityVersion {
		return nil
	}
	return b.controller.Propose(ctx, metadata.Command{FirstUsers: b.firstUsers})
}

func (c *conn) describeUsers(request *kmsg.DescribeUserSCRAMCredentialsRequest, response *kmsg.DescribeUserSCRAMCredentialsResponse) {
	if err := c.require(clusterDescribe, acl.ClusterName); err != nil {
		response.ErrorCode, response.ErrorMessage = describe(err)
		for range request.Users { // Kafka names none of them
			response.Results = append(response.Results,
				kmsg.DescribeUserSCRAMCredentialsResponseResult{ErrorCode: response.ErrorCode, ErrorMessage: response.ErrorMessage})
		}
		return
	}
	response.ErrorMessage = new("") // as in Kafka
	users := c.allUsers()
	var names []string
	for _, asked := range request.Users {
		names = append(names, asked.Name)
	}
	if names == nil {
		names = slices.Sorted(maps.Keys(users))
	}
	once(names, func(name string) string { return name }, func(name string, repeated bool) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name, ErrorMessage: new("")}
		switch {
		case repeated:
			result.ErrorCode, result.ErrorMessage = describe(protocol.Errorf(kerr.DuplicateResource, "user %.100q is named twice", name))
		case users[name] == nil:
			result.ErrorCode, result.ErrorMessage = describe(protocol.Errorf(kerr.ResourceNotFound, "user %.100q does not exist", name))
		}
		for i, mechanism := range authn.ScramMechanisms {
			if credential, has := users[name][mechanism]; has && !repeated {
				result.CredentialInfos = append(result.CredentialInfos,
					kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(i + 1), Iterations: int32(credential.Iterations)})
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

// add takes a deletion if set is nil. Unlike Kafka, it takes both of a user's mechanisms in one request.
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

func (c *conn) alterUsers(request *kmsg.AlterUserSCRAMCredentialsRequest, response *kmsg.AlterUserSCRAMCredentialsResponse) {
	ctx, cancel := c.within(0)
	defer cancel()
	refusal := cmp.Or(c.require(clusterAlter, acl.ClusterName), c.controller.State().Needs(metadata.SecurityVersion, "users"))
	if refusal == nil {
		refusal = c.storeFirstUsers(ctx) // or they would be lost to this change
	}
	for _, u := range userChanges(request) {
		if u.err = cmp.Or(refusal, u.err); u.err == nil {
			u.err = c.alterUser(ctx, &u.AlterUser)
			c.changed(acl.Cluster, acl.ClusterName, fmt.Sprintf("user %q: set %v, delete %v", u.Name, slices.Sorted(maps.Keys(u.Set)), u.Delete), u.err)
		}
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: u.Name}
		result.ErrorCode, result.ErrorMessage = describe(u.err)
		response.Results = append(response.Results, result)
	}
	c.conns.logins.follow(c.allUsers)
}

// alterUser spares the connection on which a user changes itself. That one needs the reply, and may need
// a second request for the other mechanism. If the user is gone, it is served nothing after the reply.
func (c *conn) alterUser(ctx context.Context, change *metadata.AlterUser) error {
	own := c.login.proven
	if !own.HasPasswordOf(change.Name) {
		return c.controller.Propose(ctx, metadata.Command{AlterUser: change})
	}
	c.login.replace(nil, nil)
	err := c.controller.Propose(ctx, metadata.Command{AlterUser: change})
	if err == nil {
		own = c.conns.logins.users.Renew(own)
	}
	c.login.replace(own, c.track)
	if own == nil {
		c.login.revoked.Store(true)
	}
	return err
}
