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
	"millrace/broker/auth"
	"millrace/broker/authz"
	"millrace/broker/errcode"
	"millrace/broker/metadata"
	"millrace/broker/server"
	"millrace/protocol"
)

const (
	// MaxACLsPerRequest bounds creations, as in Kafka, and filters.
	MaxACLsPerRequest = 10_000
	// aclCommandBytes keeps a command below the size of the controller's segments, however JSON escapes it.
	aclCommandBytes = 128 << 10
	aclOverhead     = 32
)

var (
	errNoACLs      = protocol.Errorf(kerr.SecurityDisabled, "ACLs are off; start every node with authorizer.class.name=standard")
	errTooManyACLs = protocol.Errorf(kerr.PolicyViolation, "one request may have %d ACLs or filters", MaxACLsPerRequest)
)

func checkACLRequest(c *server.Conn, action authz.Action, count int) error {
	if !c.Authorizer.Enabled() {
		return errNoACLs
	}
	if err := c.Require(action, acl.ClusterName); err != nil || count <= MaxACLsPerRequest {
		return err
	}
	c.LogRefusal(errTooManyACLs)
	return errTooManyACLs
}

func filterOf(f kmsg.DeleteACLsRequestFilter) acl.Filter {
	return acl.Filter{
		Kind: acl.Kind(f.ResourceType), Pattern: acl.Pattern(f.ResourcePatternType), Name: f.ResourceName,
		Principal: f.Principal, Host: f.Host, Operation: acl.Operation(f.Operation), Permission: acl.Permission(f.PermissionType),
	}
}

// DescribeACLs lists the ACLs that match a filter.
func (h *Handler) DescribeACLs(c *server.Conn, request *kmsg.DescribeACLsRequest, response *kmsg.DescribeACLsResponse) {
	filter := filterOf(kmsg.DeleteACLsRequestFilter{
		ResourceType: request.ResourceType, ResourceName: request.ResourceName, ResourcePatternType: request.ResourcePatternType,
		Principal: request.Principal, Host: request.Host, Operation: request.Operation, PermissionType: request.PermissionType,
	})
	if err := cmp.Or(checkACLRequest(c, authz.ClusterDescribe, 1), filter.Check()); err != nil {
		response.ErrorCode, response.ErrorMessage = errcode.Describe(err)
		return
	}
	response.ErrorMessage = new("") // as in Kafka
	var last acl.Entry
	for e := range h.Cluster.FreshState(c.Context()).ACLs.All() {
		if !filter.Matches(e) {
			continue
		}
		if e.Kind != last.Kind || e.Pattern != last.Pattern || e.Name != last.Name {
			response.Resources = append(response.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType: kmsg.ACLResourceType(e.Kind), ResourceName: e.Name, ResourcePatternType: kmsg.ACLResourcePatternType(e.Pattern),
			})
		}
		r := &response.Resources[len(response.Resources)-1]
		last, r.ACLs = e, append(r.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: string(e.Principal), Host: e.Host,
			Operation: kmsg.ACLOperation(e.Operation), PermissionType: kmsg.ACLPermissionType(e.Permission),
		})
	}
}

// checkNodesTakeACLs keeps the first ACL from stopping the nodes that a rolling restart has yet to give an authorizer.
func (h *Handler) checkNodesTakeACLs(ctx context.Context) error {
	health := h.Inspector.All(ctx, nil).Health
	for _, node := range slices.Sorted(maps.Keys(health)) {
		if health[node].RefusesACLs {
			return protocol.Errorf(kerr.SecurityDisabled,
				"node %d would enforce no ACL; restart it with authorizer.class.name=standard", node)
		}
	}
	return nil
}

// CreateACLs answers once the entries are in force on this node.
func (h *Handler) CreateACLs(c *server.Conn, request *kmsg.CreateACLsRequest, response *kmsg.CreateACLsResponse) {
	ctx, cancel := context.WithTimeout(c.Context(), server.DefaultTimeout)
	defer cancel()
	refusal := checkACLRequest(c, authz.ClusterAlter, len(request.Creations))
	if refusal == nil && h.Cluster.State().ACLs.Len() == 0 {
		refusal = h.checkNodesTakeACLs(ctx)
	}
	entries, valid := make([]acl.Entry, len(request.Creations)), []acl.Entry{}
	for i, asked := range request.Creations {
		entries[i] = acl.Entry{
			Kind: acl.Kind(asked.ResourceType), Pattern: acl.Pattern(asked.ResourcePatternType), Name: asked.ResourceName,
			Principal: auth.Principal(asked.Principal), Host: asked.Host,
			Operation: acl.Operation(asked.Operation), Permission: acl.Permission(asked.PermissionType),
		}
		if refusal == nil && entries[i].Check() == nil {
			valid = append(valid, entries[i])
		}
	}
	failures := h.changeACLs(ctx, c, valid, true)
	response.Results = make([]kmsg.CreateACLsResponseResult, len(entries))
	for i, e := range entries {
		result := &response.Results[i]
		result.ErrorCode, result.ErrorMessage = errcode.Describe(cmp.Or(refusal, e.Check(), failures[e]))
		if result.ErrorCode == 0 {
			result.ErrorMessage = new("")
		}
	}
}

// DeleteACLs deletes the ACLs that match any of the filters. It matches them all before it deletes anything.
func (h *Handler) DeleteACLs(c *server.Conn, request *kmsg.DeleteACLsRequest, response *kmsg.DeleteACLsResponse) {
	ctx, cancel := context.WithTimeout(c.Context(), server.DefaultTimeout)
	defer cancel()
	var state *metadata.State
	refusal := checkACLRequest(c, authz.ClusterAlter, len(request.Filters))
	if refusal == nil {
		state, refusal = h.stateForACLs(ctx)
	}
	response.Results = make([]kmsg.DeleteACLsResponseResult, len(request.Filters))
	matches, matched, room := make([][]acl.Entry, len(request.Filters)), map[acl.Entry]bool{}, 2*metadata.MaxACLs
	for i, asked := range request.Filters {
		filter := filterOf(asked)
		err := cmp.Or(refusal, filter.Check())
		if err == nil && room < 0 {
			err = protocol.Errorf(kerr.PolicyViolation, "the filters before this one fill the reply; send it again")
		}
		response.Results[i].ErrorCode, response.Results[i].ErrorMessage = errcode.Describe(err)
		if err != nil {
			continue
		}
		for e := range state.ACLs.All() {
			if filter.Matches(e) {
				matches[i], matched[e], room = append(matches[i], e), true, room-1
			}
		}
	}
	failures := h.changeACLs(ctx, c, slices.Collect(maps.Keys(matched)), false)
	for i, entries := range matches {
		for _, e := range entries {
			m := kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: kmsg.ACLResourceType(e.Kind), ResourceName: e.Name, ResourcePatternType: kmsg.ACLResourcePatternType(e.Pattern),
				Principal: string(e.Principal), Host: e.Host,
				Operation: kmsg.ACLOperation(e.Operation), PermissionType: kmsg.ACLPermissionType(e.Permission),
			}
			m.ErrorCode, m.ErrorMessage = errcode.Describe(failures[e])
			response.Results[i].MatchingACLs = append(response.Results[i].MatchingACLs, m)
		}
	}
}

// stateForACLs is the current metadata. It needs the controller, since a deletion that found nothing in stale metadata
// would seem to have worked.
func (h *Handler) stateForACLs(ctx context.Context) (*metadata.State, error) {
	if h.Cluster.Controller.Replica().Alone() {
		return h.Cluster.State(), nil
	}
	state, err := h.Cluster.CurrentState(ctx)
	if err != nil {
		return nil, protocol.Errorf(kerr.RequestTimedOut, "%v", err)
	}
	return state, nil
}

// changeACLs adds or removes entries, and returns the errors. Many take several commands, so what narrows
// access goes first, and nothing follows a failure.
func (h *Handler) changeACLs(ctx context.Context, c *server.Conn, entries []acl.Entry, add bool) map[acl.Entry]error {
	if len(entries) == 0 {
		return nil
	}
	slices.SortStableFunc(entries, func(a, b acl.Entry) int { return cmp.Compare(a.Permission, b.Permission) })
	verb := "add"
	if !add {
		verb = "remove"
		slices.Reverse(entries)
	}
	var err error
	for len(entries) > 0 && err == nil {
		some := entries[:EntriesPerCommand(entries)]
		command := metadata.ChangeACLs{Add: some}
		if !add {
			command = metadata.ChangeACLs{Remove: some}
		}
		if err = h.Cluster.Controller.Propose(ctx, metadata.Command{ChangeACLs: &command}); err == nil {
			entries = entries[len(some):]
		}
		for _, e := range some {
			detail := fmt.Sprintf("%s ACL: %s %s, pattern %s, for %q from %q",
				verb, e.Permission, e.Operation, e.Pattern, e.Principal, e.Host)
			c.AuditChange(e.Kind, e.Name, detail, err)
		}
	}
	failures := map[acl.Entry]error{}
	for _, e := range entries {
		failures[e] = err
	}
	h.Cluster.Reconcile(ctx)
	return failures
}

// EntriesPerCommand is how many of the entries fit into the next command.
func EntriesPerCommand(entries []acl.Entry) (n int) {
	for size := 0; n < len(entries) && size < aclCommandBytes; n++ {
		size += len(entries[n].Name) + len(entries[n].Principal) + len(entries[n].Host) + aclOverhead
	}
	return n
}
