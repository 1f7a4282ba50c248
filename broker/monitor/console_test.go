package monitor

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/access"
	"millrace/broker/acl"
	"millrace/broker/auth"
	"millrace/broker/authz"
	"millrace/broker/config"
)

func TestTheConsoleDeniesNothingBeforeTheACLsAreKnown(t *testing.T) {
	settings := config.Default()
	settings.Access = config.Access{Authorizer: config.StandardAuthorizer, SuperUsers: []string{"User:root"}}
	rules := &access.Rules{Authorizer: authz.New(t.Context(), settings.Access, nil)}
	host := New(Options{Config: &settings, Access: rules, Recovered: func() bool { return true }}).Console()
	as := func(p auth.Principal) context.Context { return auth.With(t.Context(), auth.Identity{Principal: p}) }
	if allowed, err := host.May(as("User:root"), acl.Describe, acl.Cluster, acl.ClusterName); !allowed || err != nil {
		t.Errorf("a super user gets %v, %v", allowed, err)
	}
	if allowed, err := host.May(as("User:ada"), acl.Describe, acl.Cluster, acl.ClusterName); allowed || !errors.Is(err, authz.ErrStaleACLs) {
		t.Errorf("another gets %v, %v", allowed, err)
	}
	if _, err := host.Request(as("User:ada"), host.Self(), kmsg.NewPtrMetadataRequest()); !errors.Is(err, authz.ErrStaleACLs) {
		t.Errorf("a relayed request gets %v", err)
	}
}
