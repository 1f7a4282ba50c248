// Package security serves the console's calls that list and change users, ACLs and quotas. It refuses a change that
// would lock its own user out, and returns no password.
package security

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
	"millrace/broker/console/client"
	"millrace/broker/console/webapi"
	"millrace/broker/quota"
	"millrace/internal/units"
)

// API serves the calls about users, ACLs and quotas.
type API struct{ client.Client }

func userSubject(name string) string { return fmt.Sprintf("user %q", name) }

type userRow struct {
	Name       string   `json:"name"`
	Mechanisms []string `json:"mechanisms"`
}

func (a API) listUsers(ctx context.Context) (rows []userRow, _ error) {
	request := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	response, err := client.Ask[*kmsg.DescribeUserSCRAMCredentialsResponse](ctx, a.Client, a.Self(), request)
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
	return rows, client.KafkaError(response.ErrorCode, response.ErrorMessage, "the users")
}

// Users lists a page of the SCRAM users.
func (a API) Users(ctx context.Context, r *http.Request) (webapi.List[userRow], error) {
	rows, err := a.listUsers(ctx)
	if err != nil {
		return webapi.List[userRow]{}, err
	}
	wanted := webapi.SearchFilter(r)
	return webapi.PageOf(r, slices.DeleteFunc(rows, func(u userRow) bool { return !wanted(u.Name) }))
}

// findOtherUser returns a row without mechanisms for a user that does not exist. It refuses the caller's own name: the
// change would close this connection before the reply, and a mistake could not be put right from here.
func (a API) findOtherUser(ctx context.Context, name string) (user userRow, _ error) {
	if err := authn.CheckName(name); err != nil {
		return user, webapi.BadRequest(err)
	}
	if err := a.NeedOnCluster(ctx, acl.Alter); err != nil {
		return user, err
	}
	if who, _ := auth.From(ctx); who.Principal == auth.Principal("User:"+name) {
		return user, webapi.Failf(http.StatusConflict, "you are signed in as %s, and could lock yourself out; "+
			"ask another administrator, or use 'millrace user'", userSubject(name))
	}
	rows, err := a.listUsers(ctx)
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

// SetUser sets both mechanisms in one request, so that they never have different passwords.
func (a API) SetUser(ctx context.Context, r *http.Request) (webapi.Done, error) {
	asked, err := webapi.Body[passwordChange](r)
	if err != nil {
		return webapi.Done{}, err
	}
	user, err := a.findOtherUser(ctx, asked.Name)
	switch exists := len(user.Mechanisms) > 0; {
	case err != nil:
		return webapi.Done{}, err
	case asked.Password == "":
		return webapi.Done{}, webapi.Failf(http.StatusBadRequest, "the password is empty")
	case exists && !asked.Exists:
		return webapi.Done{}, webapi.Failf(http.StatusConflict, "%s already exists", userSubject(asked.Name))
	case !exists && asked.Exists:
		return webapi.Done{}, webapi.Failf(http.StatusNotFound, "%s does not exist", userSubject(asked.Name))
	}
	request := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	for i, mechanism := range authn.ScramMechanisms {
		salt := authn.NewSalt()
		salted, err := authn.SaltPassword(mechanism, asked.Password, salt, authn.MinIterations)
		if err != nil {
			return webapi.Done{}, webapi.BadRequest(err)
		}
		request.Upsertions = append(request.Upsertions, kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			Name: asked.Name, Mechanism: int8(i + 1), Iterations: authn.MinIterations, Salt: salt, SaltedPassword: salted,
		})
	}
	return webapi.Done{}, a.alterUser(ctx, asked.Name, request)
}

type userDeletion struct {
	Name string `json:"name"`
}

// DeleteUser deletes all of a user's passwords.
func (a API) DeleteUser(ctx context.Context, r *http.Request) (webapi.Done, error) {
	asked, err := webapi.Body[userDeletion](r)
	if err != nil {
		return webapi.Done{}, err
	}
	user, err := a.findOtherUser(ctx, asked.Name)
	if err != nil {
		return webapi.Done{}, err
	}
	if len(user.Mechanisms) == 0 {
		return webapi.Done{}, webapi.Failf(http.StatusNotFound, "%s does not exist", userSubject(asked.Name))
	}
	request := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	for _, mechanism := range user.Mechanisms {
		request.Deletions = append(request.Deletions, kmsg.AlterUserSCRAMCredentialsRequestDeletion{
			Name: asked.Name, Mechanism: int8(slices.Index(authn.ScramMechanisms, mechanism) + 1),
		})
	}
	return webapi.Done{}, a.alterUser(ctx, asked.Name, request)
}

func (a API) alterUser(ctx context.Context, name string, request *kmsg.AlterUserSCRAMCredentialsRequest) error {
	response, err := client.Ask[*kmsg.AlterUserSCRAMCredentialsResponse](ctx, a.Client, a.Self(), request)
	if err != nil {
		return err
	}
	return client.KafkaError(response.Results[0].ErrorCode, response.Results[0].ErrorMessage, userSubject(name))
}

func (a API) listACLs(ctx context.Context) ([]acl.Entry, error) {
	response, err := client.Ask[*kmsg.DescribeACLsResponse](ctx, a.Client, a.Self(), &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	})
	if err != nil {
		return nil, err
	}
	return acl.Described(response), client.KafkaError(response.ErrorCode, response.ErrorMessage, "the ACLs")
}

type aclsReply struct {
	webapi.List[acl.Summary]
	Operations map[string][]string `json:"operations"` // of each kind of resource
}

// ACLs lists a page of ACLs.
func (a API) ACLs(ctx context.Context, r *http.Request) (reply aclsReply, err error) {
	entries, err := a.listACLs(ctx)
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
	wanted := webapi.SearchFilter(r)
	entries = slices.DeleteFunc(entries, func(e acl.Entry) bool { return !wanted(string(e.Principal)) && !wanted(e.Name) })
	reply.List, err = webapi.PageOf(r, acl.Summarize(entries))
	return reply, err
}

// checkKeepsRights refuses a change of the ACLs that its user could not undo.
func (a API) checkKeepsRights(ctx context.Context, add, remove []acl.Entry) error {
	if err := a.NeedOnCluster(ctx, acl.Alter); err != nil {
		return err
	}
	entries, err := a.listACLs(ctx)
	if err != nil {
		return err
	}
	if left := a.WouldAllow(ctx, new(acl.Set).With(entries).With(add).Without(remove)); !left.Has(acl.Alter) || !left.Has(acl.Describe) {
		return webapi.Failf(http.StatusConflict, "this would lock you out, by taking away your own right to alter or describe the cluster; "+
			"ask another administrator, or use 'millrace acl'")
	}
	return nil
}

type aclAddition struct {
	ACLs         []acl.Summary `json:"acls"`
	ValidateOnly bool          `json:"validateOnly"`
}

// AddACLs adds ACLs, or only checks them.
func (a API) AddACLs(ctx context.Context, r *http.Request) (webapi.Done, error) {
	asked, err := webapi.Body[aclAddition](r)
	if err != nil {
		return webapi.Done{}, err
	}
	if len(asked.ACLs) == 0 {
		return webapi.Done{}, webapi.Failf(http.StatusBadRequest, "choose at least one operation")
	}
	entries := make([]acl.Entry, len(asked.ACLs))
	for i, summary := range asked.ACLs {
		entries[i], err = summary.Entry()
		if err := cmp.Or(err, entries[i].CheckMatchable()); err != nil {
			return webapi.Done{}, webapi.BadRequest(err)
		}
	}
	if err := a.checkKeepsRights(ctx, entries, nil); err != nil || asked.ValidateOnly {
		return webapi.Done{}, err
	}
	response, err := client.Ask[*kmsg.CreateACLsResponse](ctx, a.Client, a.Self(), acl.CreateRequest(entries))
	for i := 0; err == nil && i < len(response.Results); i++ {
		err = client.KafkaError(response.Results[i].ErrorCode, response.Results[i].ErrorMessage, "the ACLs")
	}
	return webapi.Done{}, err
}

// RemoveACL removes exactly one ACL.
func (a API) RemoveACL(ctx context.Context, r *http.Request) (webapi.Done, error) {
	asked, err := webapi.Body[acl.Summary](r)
	if err != nil {
		return webapi.Done{}, err
	}
	entry, err := asked.Entry()
	if err != nil {
		return webapi.Done{}, webapi.BadRequest(err)
	}
	if err := a.checkKeepsRights(ctx, nil, []acl.Entry{entry}); err != nil {
		return webapi.Done{}, err
	}
	response, err := client.Ask[*kmsg.DeleteACLsResponse](ctx, a.Client, a.Self(), acl.DeleteRequest(entry))
	if err != nil {
		return webapi.Done{}, err
	}
	result := response.Results[0]
	if len(result.MatchingACLs) == 0 {
		return webapi.Done{}, cmp.Or(client.KafkaError(result.ErrorCode, result.ErrorMessage, "the ACL"),
			webapi.Failf(http.StatusNotFound, "the ACL does not exist"))
	}
	return webapi.Done{}, client.KafkaError(result.MatchingACLs[0].ErrorCode, result.MatchingACLs[0].ErrorMessage, "the ACL")
}

// Quotas lists a page of quotas.
func (a API) Quotas(ctx context.Context, r *http.Request) (reply webapi.List[quota.Change], err error) {
	response, err := client.Ask[*kmsg.DescribeClientQuotasResponse](ctx, a.Client, a.Self(), kmsg.NewPtrDescribeClientQuotasRequest())
	if err == nil {
		err = client.KafkaError(response.ErrorCode, response.ErrorMessage, "the quotas")
	}
	if err != nil {
		return reply, err
	}
	wanted := webapi.SearchFilter(r)
	return webapi.PageOf(r, slices.DeleteFunc(quota.Described(response), func(q quota.Change) bool { return !wanted(q.Entity.String()) }))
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
			return 0, webapi.Failf(http.StatusBadRequest, "%s is %q: %v", key, text, err)
		}
		return float64(bytes), nil
	}
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, webapi.Failf(http.StatusBadRequest, "%s is %q, and must be a number, such as 50 or 0.5", key, text)
	}
	return rate, nil
}

// SetQuota replies with the rates as it has read them, and 0 for one that is removed.
func (a API) SetQuota(ctx context.Context, r *http.Request) (reply quota.Change, err error) {
	asked, err := webapi.Body[quotaChange](r)
	if err != nil {
		return reply, err
	}
	entity, err := quota.EntityOf(asked.Parts())
	if err != nil {
		return reply, webapi.BadRequest(err)
	}
	var ops []kmsg.AlterClientQuotasRequestEntryOp
	for key, text := range asked.Rates {
		op := kmsg.AlterClientQuotasRequestEntryOp{Key: key, Remove: text == ""}
		if !op.Remove {
			if strings.HasPrefix(entity.User.Text, "User:") {
				return reply, webapi.Failf(http.StatusBadRequest, "a quota names its user without User:")
			}
			if op.Value, err = parseRate(key, text); err != nil {
				return reply, err
			}
		}
		ops = append(ops, op)
	}
	if reply, err = quota.ChangeOf(entity, ops); err != nil {
		return reply, webapi.BadRequest(err)
	}
	request := entity.AlterRequest(ops)
	request.ValidateOnly = asked.ValidateOnly
	response, err := client.Ask[*kmsg.AlterClientQuotasResponse](ctx, a.Client, a.Self(), request)
	if err != nil {
		return reply, err
	}
	return reply, client.KafkaError(response.Entries[0].ErrorCode, response.Entries[0].ErrorMessage, "the quota of "+entity.String())
}
