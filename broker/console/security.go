package console

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/auth"
	"millrace/broker/authn"
	"millrace/broker/quota"
	"millrace/internal/units"
)

func badRequest(err error) error { return failf(http.StatusBadRequest, "%v", err) }

func userSubject(name string) string { return fmt.Sprintf("user %q", name) }

type userRow struct {
	Name       string   `json:"name"`
	Mechanisms []string `json:"mechanisms"`
}

func (s *server) listUsers(ctx context.Context) (rows []userRow, _ error) {
	request := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	response, err := ask[*kmsg.DescribeUserSCRAMCredentialsResponse](ctx, s, s.Self(), request)
	if err != nil {
		return nil, err
	}
	for _, user := range response.Results {
		row := userRow{user.User, []string{}}
		for _, credential := range user.CredentialInfos {
			row.Mechanisms = append(row.Mechanisms, authn.ScramMechanisms[credential.Mechanism-1])
		}
		rows = append(rows, row)
	}
	return rows, kafkaError(response.ErrorCode, response.ErrorMessage, "the users")
}

func (s *server) users(ctx context.Context, r *http.Request) (page[userRow], error) {
	rows, err := s.listUsers(ctx)
	if err != nil {
		return page[userRow]{}, err
	}
	wanted := searchFilter(r)
	return pageOf(r, slices.DeleteFunc(rows, func(u userRow) bool { return !wanted(u.Name) }))
}

// findOtherUser returns a row without mechanisms for a user that does not exist. It refuses the caller's own name: the
// change would close this connection before the reply, and a mistake could not be put right from here.
func (s *server) findOtherUser(ctx context.Context, name string) (user userRow, _ error) {
	if err := authn.CheckName(name); err != nil {
		return user, badRequest(err)
	}
	if err := s.needOnCluster(ctx, acl.Alter); err != nil {
		return user, err
	}
	if who, _ := auth.From(ctx); who.Principal == auth.Principal("User:"+name) {
		return user, failf(http.StatusConflict, "you are signed in as %s, and could lock yourself out; "+
			"ask another administrator, or use 'millrace user'", userSubject(name))
	}
	rows, err := s.listUsers(ctx)
	if i := slices.IndexFunc(rows, func(u userRow) bool { return u.Name == name }); i >= 0 {
		user = rows[i]
	}
	return user, err
}

type passwordChange struct {
	Name     string `json:"name"`
	Password string `json:"password"`
	Exists   bool   `json:"exists"` // what the page believes, so that adding a user never replaces another's password
}

// setUser sets both mechanisms in one request, so that they never have different passwords.
func (s *server) setUser(ctx context.Context, r *http.Request) (done, error) {
	asked, err := body[passwordChange](r)
	if err != nil {
		return done{}, err
	}
	user, err := s.findOtherUser(ctx, asked.Name)
	switch exists := len(user.Mechanisms) > 0; {
	case err != nil:
		return done{}, err
	case asked.Password == "":
		return done{}, failf(http.StatusBadRequest, "the password is empty")
	case exists && !asked.Exists:
		return done{}, failf(http.StatusConflict, "%s already exists", userSubject(asked.Name))
	case !exists && asked.Exists:
		return done{}, failf(http.StatusNotFound, "%s does not exist", userSubject(asked.Name))
	}
	request := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	for i, mechanism := range authn.ScramMechanisms {
		salt := authn.NewSalt()
		salted, err := authn.SaltPassword(mechanism, asked.Password, salt, authn.MinIterations)
		if err != nil {
			return done{}, badRequest(err)
		}
		request.Upsertions = append(request.Upsertions, kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			Name: asked.Name, Mechanism: int8(i + 1), Iterations: authn.MinIterations, Salt: salt, SaltedPassword: salted,
		})
	}
	return done{}, s.alterUser(ctx, asked.Name, request)
}

type userDeletion struct {
	Name string `json:"name"`
}

func (s *server) deleteUser(ctx context.Context, r *http.Request) (done, error) {
	asked, err := body[userDeletion](r)
	if err != nil {
		return done{}, err
	}
	user, err := s.findOtherUser(ctx, asked.Name)
	if err != nil {
		return done{}, err
	}
	if len(user.Mechanisms) == 0 {
		return done{}, failf(http.StatusNotFound, "%s does not exist", userSubject(asked.Name))
	}
	request := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	for _, mechanism := range user.Mechanisms {
		request.Deletions = append(request.Deletions, kmsg.AlterUserSCRAMCredentialsRequestDeletion{
			Name: asked.Name, Mechanism: int8(slices.Index(authn.ScramMechanisms, mechanism) + 1),
		})
	}
	return done{}, s.alterUser(ctx, asked.Name, request)
}

func (s *server) alterUser(ctx context.Context, name string, request *kmsg.AlterUserSCRAMCredentialsRequest) error {
	response, err := ask[*kmsg.AlterUserSCRAMCredentialsResponse](ctx, s, s.Self(), request)
	if err != nil {
		return err
	}
	return kafkaError(response.Results[0].ErrorCode, response.Results[0].ErrorMessage, userSubject(name))
}

func (s *server) listACLs(ctx context.Context) ([]acl.Entry, error) {
	response, err := ask[*kmsg.DescribeACLsResponse](ctx, s, s.Self(), &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	})
	if err != nil {
		return nil, err
	}
	return acl.Described(response), kafkaError(response.ErrorCode, response.ErrorMessage, "the ACLs")
}

type aclsReply struct {
	page[acl.Summary]
	Operations map[string][]string `json:"operations"` // of each kind of resource
}

func (s *server) acls(ctx context.Context, r *http.Request) (reply aclsReply, err error) {
	entries, err := s.listACLs(ctx)
	if err != nil {
		return reply, err
	}
	reply.Operations = map[string][]string{}
	for kind := acl.Topic; kind <= acl.User; kind++ {
		for operation := acl.All; operation <= acl.TwoPhaseCommit; operation++ {
			if kind.Takes(operation) {
				reply.Operations[kind.String()] = append(reply.Operations[kind.String()], operation.String())
			}
		}
	}
	wanted := searchFilter(r)
	entries = slices.DeleteFunc(entries, func(e acl.Entry) bool { return !wanted(string(e.Principal)) && !wanted(e.Name) })
	reply.page, err = pageOf(r, acl.Summarize(entries))
	return reply, err
}

// checkKeepsRights refuses a change of the ACLs that its user could not undo.
func (s *server) checkKeepsRights(ctx context.Context, add, remove []acl.Entry) error {
	if err := s.needOnCluster(ctx, acl.Alter); err != nil {
		return err
	}
	entries, err := s.listACLs(ctx)
	if err != nil {
		return err
	}
	if left := s.WouldAllow(ctx, new(acl.Set).With(entries).With(add).Without(remove)); !left.Has(acl.Alter) || !left.Has(acl.Describe) {
		return failf(http.StatusConflict, "this would lock you out, by taking away your own right to alter or describe the cluster; "+
			"ask another administrator, or use 'millrace acl'")
	}
	return nil
}

type aclAddition struct {
	ACLs         []acl.Summary `json:"acls"`
	ValidateOnly bool          `json:"validateOnly"`
}

func (s *server) addACLs(ctx context.Context, r *http.Request) (done, error) {
	asked, err := body[aclAddition](r)
	if err != nil {
		return done{}, err
	}
	if len(asked.ACLs) == 0 {
		return done{}, failf(http.StatusBadRequest, "choose at least one operation")
	}
	entries := make([]acl.Entry, len(asked.ACLs))
	for i, summary := range asked.ACLs {
		entries[i], err = summary.Entry()
		if err := cmp.Or(err, entries[i].CheckMatchable()); err != nil {
			return done{}, badRequest(err)
		}
	}
	if err := s.checkKeepsRights(ctx, entries, nil); err != nil || asked.ValidateOnly {
		return done{}, err
	}
	response, err := ask[*kmsg.CreateACLsResponse](ctx, s, s.Self(), acl.CreateRequest(entries))
	for i := 0; err == nil && i < len(response.Results); i++ {
		err = kafkaError(response.Results[i].ErrorCode, response.Results[i].ErrorMessage, "the ACLs")
	}
	return done{}, err
}

func (s *server) removeACL(ctx context.Context, r *http.Request) (done, error) {
	asked, err := body[acl.Summary](r)
	if err != nil {
		return done{}, err
	}
	entry, err := asked.Entry()
	if err != nil {
		return done{}, badRequest(err)
	}
	if err := s.checkKeepsRights(ctx, nil, []acl.Entry{entry}); err != nil {
		return done{}, err
	}
	response, err := ask[*kmsg.DeleteACLsResponse](ctx, s, s.Self(), acl.DeleteRequest(entry))
	if err != nil {
		return done{}, err
	}
	result := response.Results[0]
	if len(result.MatchingACLs) == 0 {
		return done{}, cmp.Or(kafkaError(result.ErrorCode, result.ErrorMessage, "the ACL"), failf(http.StatusNotFound, "the ACL does not exist"))
	}
	return done{}, kafkaError(result.MatchingACLs[0].ErrorCode, result.MatchingACLs[0].ErrorMessage, "the ACL")
}

func (s *server) quotas(ctx context.Context, r *http.Request) (reply page[quota.Change], err error) {
	response, err := ask[*kmsg.DescribeClientQuotasResponse](ctx, s, s.Self(), kmsg.NewPtrDescribeClientQuotasRequest())
	if err == nil {
		err = kafkaError(response.ErrorCode, response.ErrorMessage, "the quotas")
	}
	if err != nil {
		return reply, err
	}
	wanted := searchFilter(r)
	return pageOf(r, slices.DeleteFunc(quota.Described(response), func(q quota.Change) bool { return !wanted(q.Entity.String()) }))
}

type quotaChange struct {
	quota.Entity
	Rates        map[string]string `json:"rates"` // as typed, by key; an empty one is removed
	ValidateOnly bool              `json:"validateOnly"`
}

func parseRate(key, text string) (float64, error) {
	if key == quota.Keys[quota.Produce] || key == quota.Keys[quota.Fetch] {
		bytes, err := units.ParseSize(text)
		if err != nil {
			return 0, failf(http.StatusBadRequest, "%s is %q: %v", key, text, err)
		}
		return float64(bytes), nil
	}
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, failf(http.StatusBadRequest, "%s is %q, and must be a number, such as 50 or 0.5", key, text)
	}
	return rate, nil
}

// setQuota replies with the rates as it has read them, and 0 for one that is removed.
func (s *server) setQuota(ctx context.Context, r *http.Request) (reply quota.Change, err error) {
	asked, err := body[quotaChange](r)
	if err != nil {
		return reply, err
	}
	entity, err := quota.EntityOf(asked.Parts())
	if err != nil {
		return reply, badRequest(err)
	}
	var ops []kmsg.AlterClientQuotasRequestEntryOp
	for key, text := range asked.Rates {
		op := kmsg.AlterClientQuotasRequestEntryOp{Key: key, Remove: text == ""}
		if !op.Remove {
			if strings.HasPrefix(entity.User.Text, "User:") {
				return reply, failf(http.StatusBadRequest, "a quota names its user without User:")
			}
			if op.Value, err = parseRate(key, text); err != nil {
				return reply, err
			}
		}
		ops = append(ops, op)
	}
	if reply, err = quota.ChangeOf(entity, ops); err != nil {
		return reply, badRequest(err)
	}
	request := entity.AlterRequest(ops)
	request.ValidateOnly = asked.ValidateOnly
	response, err := ask[*kmsg.AlterClientQuotasResponse](ctx, s, s.Self(), request)
	if err != nil {
		return reply, err
	}
	return reply, kafkaError(response.Entries[0].ErrorCode, response.Entries[0].ErrorMessage, "the quota of "+entity.String())
}
