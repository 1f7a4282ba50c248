// Package client asks the cluster for the console's user, who is the auth.Identity in each context. It has no rights of
// its own, and its errors carry an HTTP status.
package client

import (
	"context"
	"errors"
	"net/http"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/admin"
	"millrace/broker/auth"
	"millrace/broker/console/stats"
	"millrace/broker/console/webapi"
	"millrace/broker/registry/readable"
)

// Broker is the node through which a Client works. A method that takes a context acts for its auth.Identity.
type Broker interface {
	// Self is this node's id.
	Self() int32
	// Allows checks the ACLs without auditing a denial. It is for filtering what is shown.
	Allows(ctx context.Context, operation acl.Operation, kind acl.Kind, name string) bool
	// May is Allows for what a request names, so it audits a denial. It fails until the node knows its ACLs.
	May(ctx context.Context, operation acl.Operation, kind acl.Kind, name string) (bool, error)
	// WouldAllow returns all that the user could do to the cluster if these were its ACLs.
	WouldAllow(ctx context.Context, set *acl.Set) acl.Operations
	// AuditChange records a change whose Kafka request is not audited, unless err shows that it was refused.
	AuditChange(ctx context.Context, kind acl.Kind, name, detail string, err error)
	// Request has a node serve a Kafka request as its Kafka port would, ACLs included.
	Request(ctx context.Context, node int32, request kmsg.Request) (kmsg.Response, error)
	// Find does the same for a lookup by key.
	Find(ctx context.Context, node int32, request admin.Find) (admin.Reply, error)
	// Schemas calls the schema registry, with the rights that its REST API asks for. An error wraps a *kerr.Error.
	Schemas(ctx context.Context, request admin.SchemaRequest) (admin.SchemaReply, error)
	// HasKeyIndex reports whether a topic has key.index=true.
	HasKeyIndex(topic string) bool

	// The methods below check no ACL.

	// OffsetsTopic describes the topic that holds the groups. It has no partitions until a group needs it.
	OffsetsTopic() (name string, partitions int)
	// ShareCounts asks the partitions' leaders. It returns the counts in the same order.
	ShareCounts(ctx context.Context, partitions []admin.SharePartition) []admin.ShareCounts
	// NodeStats asks a node for the figures that Kafka's protocol does not carry.
	NodeStats(ctx context.Context, node int32, request stats.Query) (stats.Node, error)
}

// Client adds to a Broker the questions that several pages ask. It keeps no state.
type Client struct{ Broker }

// AllowsOnCluster is Broker.Allows for the cluster.
func (c Client) AllowsOnCluster(ctx context.Context, operation acl.Operation) bool {
	return c.Allows(ctx, operation, acl.Cluster, acl.ClusterName)
}

// NeedOnCluster is Broker.May for the cluster, with an error for a denial.
func (c Client) NeedOnCluster(ctx context.Context, operation acl.Operation) error {
	if allowed, err := c.May(ctx, operation, acl.Cluster, acl.ClusterName); allowed || err != nil {
		return err
	}
	who, _ := auth.From(ctx)
	return webapi.Failf(http.StatusForbidden, "%s lacks the right to %s on the cluster", who.Principal, operation)
}

// Registry is Broker.Schemas, with HTTP's status on a refusal.
func (c Client) Registry() readable.Registry {
	return func(ctx context.Context, request admin.SchemaRequest) (admin.SchemaReply, error) {
		reply, err := c.Schemas(ctx, request)
		return reply, RegistryError(err)
	}
}

// RegistryError adds the status to a refusal of the registry.
func RegistryError(err error) error {
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return webapi.Failf(http.StatusForbidden, "%v", err)
	case errors.Is(err, kerr.ResourceNotFound):
		return webapi.Failf(http.StatusNotFound, "%v", err)
	case errors.Is(err, kerr.InvalidRequest):
		return webapi.Failf(http.StatusBadRequest, "%v", err)
	}
	return err
}
