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
	"millrace/broker/auth"
	"millrace/broker/metadata"
	"millrace/protocol"
)

const (
	// maxACLsPerRequest bounds creations, as in Kafka, and filters.
	maxACLsPerRequest = 10_000
	// aclCommandBytes keeps a command below the size of the controller's segments, however JSON escapes it.
	aclCommandBytes = 128 << 10
	aclOverhead     = 32
)

var (
	errNoACLs      = protocol.Errorf(kerr.SecurityDisabled, "ACLs are off; start every node with authorizer.class.name=standard")
	errTooManyACLs = protocol.Errorf(kerr.PolicyViolation, "one request may have %d ACLs or filters", maxACLsPerRequest)
)

func (c *conn) mayUseACLs(n need, count int) error {
	if c.authorizer == nil {
		return errNoACLs
	}
	if err := c.require(n, acl.ClusterName); err != nil || count <= maxACLsPerRequest {
		return err
	}
	c.reportRefusal(errTooManyACLs)
	return errTooManyACLs
}

func filterOf(f kmsg.DeleteACLsRequestFilter) acl.Filter {
	return acl.Filter{
		Kind: acl.Kind(f.ResourceType), Pattern: acl.Pattern(f.ResourcePatternType), Name: f.ResourceName,
		Principal: f.Principal, Host: f.Host, Operation: acl.Operation(f.Operation), Permission: acl.Permission(f.PermissionType),
	}
}

func (c *conn) describeACLs(request *kmsg.DescribeACLsRequest, response *kmsg.DescribeACLsResponse) {
	filter := filterOf(kmsg.DeleteACLsRequestFilter{
		ResourceType: request.ResourceType, ResourceName: request.ResourceName, ResourcePatternType: request.ResourcePatternType,
		Principal: request.Principal, Host: request.Host, Operation: request.Operation, PermissionType: request.PermissionType,
	})
	if err := cmp.Or(c.mayUseACLs(clusterDescribe, 1), filter.Check()); err != nil {
		response.ErrorCode, response.ErrorMessage = describe(err)
		return
	}
	response.ErrorMessage = new("") // as in Kafka
	var last acl.Entry
	for e := range c.freshState(c.ctx).ACLs.All() {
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
			Principal: string(e.Principal), Host: e.Host, Operation: kmsg.ACLOperation(e.Operation), PermissionType: kmsg.ACLPermissionType(e.Permission),
		})
	}
}

// createACLs answers once the entries are in force on this node.
// checkNodesTakeACLs keeps the first ACL from stopping the nodes that a rolling restart has yet to give an authorizer.
func (c *conn) checkNodesTakeACLs(ctx context.Context) error {
	health := c.inspectAll(ctx, nil).health
	for _, node := range slices.Sorted(maps.Keys(health)) {
		if health[node].RefusesACLs {
			return protocol.Errorf(kerr.SecurityDisabled, "node %d would enforce no ACL; restart it with authorizer.class.name=standard", node)
		}
	}
	return nil
}

func (c *conn) createACLs(request *kmsg.CreateACLsRequest, response *kmsg.CreateACLsResponse) {
	ctx, cancel := context.WithTimeout(c.ctx, defaultTimeout)
	defer cancel()
	refusal := c.mayUseACLs(clusterAlter, len(request.Creations))
	if refusal == nil && c.controller.State().ACLs.Len() == 0 {
		refusal = c.checkNodesTakeACLs(ctx)
	}
	entries, valid := make([]acl.Entry, len(request.Creations)), []acl.Entry{}
	for i, asked := range request.Creations {
		entries[i] = acl.Entry{
			Kind: acl.Kind(asked.ResourceType), Pattern: acl.Pattern(asked.ResourcePatternType), Name: asked.ResourceName,
			Principal: auth.Principal(asked.Principal), Host: asked.Host, Operation: acl.Operation(asked.Operation), Permission: acl.Permission(asked.PermissionType),
		}
		if refusal == nil && entries[i].Check() == nil {
			valid = append(valid, entries[i])
		}
	}
	failures := c.changeACLs(ctx, valid, true)
	response.Results = make([]kmsg.CreateACLsResponseResult, len(entries))
	for i, e := range entries {
		result := &response.Results[i]
		if result.ErrorCode, result.ErrorMessage = describe(cmp.Or(refusal, e.Check(), failures[e])); result.ErrorCode == 0 {
			result.ErrorMessage = new("")
		}
	}
}

// deleteACLs matches every filter before it deletes anything.
func (c *conn) deleteACLs(request *kmsg.DeleteACLsRequest, response *kmsg.DeleteACLsResponse) {
	ctx, cancel := context.WithTimeout(c.ctx, defaultTimeout)
	defer cancel()
	var state *metadata.State
	refusal := c.mayUseACLs(clusterAlter, len(request.Filters))
	if refusal == nil {
		state, refusal = c.stateForACLs(ctx)
	}
	response.Results = make([]kmsg.DeleteACLsResponseResult, len(request.Filters))
	matches, doomed, room := make([][]acl.Entry, len(request.Filters)), map[acl.Entry]bool{}, 2*metadata.MaxACLs
	for i, asked := range request.Filters {
		filter := filterOf(asked)
		err := cmp.Or(refusal, filter.Check())
		if err == nil && room < 0 {
			err = protocol.Errorf(kerr.PolicyViolation, "the filters before this one fill the reply; send it again")
		}
		if response.Results[i].ErrorCode, response.Results[i].ErrorMessage = describe(err); err != nil {
			continue
		}
		for e := range state.ACLs.All() {
			if filter.Matches(e) {
				matches[i], doomed[e], room = append(matches[i], e), true, room-1
			}
		}
	}
	failures := c.changeACLs(ctx, slices.Collect(maps.Keys(doomed)), false)
	for i, entries := range matches {
		for _, e := range entries {
			m := kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: kmsg.ACLResourceType(e.Kind), ResourceName: e.Name, ResourcePatternType: kmsg.ACLResourcePatternType(e.Pattern),
				Principal: string(e.Principal), Host: e.Host, Operation: kmsg.ACLOperation(e.Operation), PermissionType: kmsg.ACLPermissionType(e.Permission),
			}
			m.ErrorCode, m.ErrorMessage = describe(failures[e])
			response.Results[i].MatchingACLs = append(response.Results[i].MatchingACLs, m)
		}
	}
}

// stateForACLs needs the controller: a deletion that found nothing in stale metadata would pass for done.
func (b *Broker) stateForACLs(ctx context.Context) (*metadata.State, error) {
	if b.controller.Replica().Alone() {
		return b.controller.State(), nil
	}
	state, err := b.currentState(ctx)
	if err != nil {
		return nil, protocol.Errorf(kerr.RequestTimedOut, "%v", err)
	}
	return state, nil
}

// changeACLs adds or removes entries, and returns the errors. Many take several commands, so what narrows
// access goes first, and nothing follows a failure.
func (c *conn) changeACLs(ctx context.Context, entries []acl.Entry, add bool) map[acl.Entry]error {
	if len(entries) == 0 {
		return nil
	}
	slices.SortStableFunc(entries, func(a, b acl.Entry) int { return cmp.Compare(a.Permission, b.Permission) })
	verb := "add"
	if !add {
		verb = "remove"
		slices.Reverse(entries)
	}
	// A node of an older release would pass over the command, so it must never reach the log.
	failures, err := map[acl.Entry]error{}, c.freshState(ctx).Needs(metadata.SecurityVersion, "ACLs")
	for len(entries) > 0 && err == nil {
		some := entries[:fitting(entries)]
		command := metadata.ChangeACLs{Add: some}
		if !add {
			command = metadata.ChangeACLs{Remove: some}
		}
		if err = c.controller.Propose(ctx, metadata.Command{ChangeACLs: &command}); err == nil {
			entries = entries[len(some):]
		}
		for _, e := range some {
			c.changed(e.Kind, e.Name, fmt.Sprintf("%s ACL: %s %s, pattern %s, for %q from %q", verb, e.Permission, e.Operation, e.Pattern, e.Principal, e.Host), err)
		}
	}
	for _, e := range entries {
		failures[e] = err
	}
	c.reconcile(ctx)
	return failures
}

// fitting is how many entries the next command takes.
func fitting(entries []acl.Entry) (n int) {
	for size := 0; n < len(entries) && size < aclCommandBytes; n++ {
		size += len(entries[n].Name) + len(entries[n].Principal) + len(entries[n].Host) + aclOverhead
	}
	return n
}
