package acl

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/auth"
)

// CreateRequest returns the request that adds some entries.
func CreateRequest(entries []Entry) *kmsg.CreateACLsRequest {
	request := kmsg.NewPtrCreateACLsRequest()
	for _, e := range entries {
		request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: kmsg.ACLResourceType(e.Kind), ResourceName: e.Name, ResourcePatternType: kmsg.ACLResourcePatternType(e.Pattern),
			Principal: string(e.Principal), Host: e.Host, Operation: kmsg.ACLOperation(e.Operation),
			PermissionType: kmsg.ACLPermissionType(e.Permission),
		})
	}
	return request
}

// DeleteRequest returns the request that removes one entry and no other. The entry must have passed Check.
func DeleteRequest(e Entry) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceType(e.Kind), ResourceName: &e.Name, ResourcePatternType: kmsg.ACLResourcePatternType(e.Pattern),
		Principal: new(string(e.Principal)), Host: &e.Host, Operation: kmsg.ACLOperation(e.Operation),
		PermissionType: kmsg.ACLPermissionType(e.Permission),
	}}}
}

// Described returns the entries in a reply.
func Described(reply *kmsg.DescribeACLsResponse) (entries []Entry) {
	for _, r := range reply.Resources {
		for _, a := range r.ACLs {
			entries = append(entries, Entry{
				Kind: Kind(r.ResourceType), Pattern: Pattern(r.ResourcePatternType), Name: r.ResourceName,
				Principal: auth.Principal(a.Principal), Host: a.Host, Operation: Operation(a.Operation),
				Permission: Permission(a.PermissionType),
			})
		}
	}
	return entries
}
