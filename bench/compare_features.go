package main

import (
	"context"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/bench/load"
	"millrace/test/rig"
)

// Variants of Millrace that lack the feature whose cost a case measures.
const (
	noTLS     rig.Kind = "security.protocol=PLAINTEXT"
	noACLs    rig.Kind = "authorizer.class.name="
	noMetrics rig.Kind = "metrics.requests.enable=false"
)

const aclCount = 10_000

// prepareFeature starts a broker for this case alone, so that both contenders have the same past.
func (tr *trial) prepareFeature(ctx context.Context, kind rig.Kind, prime func(*subject) error, adjust ...adjustment) (player, error) {
	sub, err := tr.freshSubject(kind, 1, adjust...)
	if err != nil {
		return nil, err
	}
	tr.cleanups = append(tr.cleanups, sub.discard)
	if err = sub.Run(); err == nil && prime != nil {
		err = prime(sub)
	}
	if err != nil {
		return nil, sub.explain(err)
	}
	return tr.play(ctx, sub, tr.work, func(sub *subject, w *load.Writer, f figures) error {
		if err := tr.produce(ctx, sub, w, 2*tr.options.compare.roundTime, f); err != nil {
			return sub.explain(err)
		}
		return sub.explain(verify(ctx, w, tr.options.fetchBytes))
	})
}

func prepareMetrics(ctx context.Context, tr *trial, kind rig.Kind) (player, error) {
	return tr.prepareFeature(ctx, kind, nil)
}

func prepareACLs(ctx context.Context, tr *trial, kind rig.Kind) (player, error) {
	if kind == noACLs {
		return tr.prepareFeature(ctx, kind, nil)
	}
	authorize := func(_ *subject, node *rig.Options) error {
		// The generator is no super user. The cluster has no ACL and so is open to it, but its topics have some.
		node.Settings = maps.Clone(node.Settings)
		node.Settings["authorizer.class.name"], node.Settings["allow.everyone.if.no.acl.found"] = "standard", "true"
		return nil
	}
	return tr.prepareFeature(ctx, kind, func(sub *subject) error { return createACLs(ctx, sub, tr.options.scaled(aclCount)) }, authorize)
}

// createACLs gives a hundredth of the ACLs to the benchmark's own topics, and the last of those to the generator.
func createACLs(ctx context.Context, sub *subject, count int) error {
	const perRequest = 1000
	client, err := kgo.NewClient(kgo.SeedBrokers(sub.Seeds()...))
	if err != nil {
		return err
	}
	defer client.Close()
	request := kmsg.NewPtrCreateACLsRequest()
	for i := count - 1; i >= 0; i-- {
		acl := kmsg.CreateACLsRequestCreation{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: fmt.Sprintf("team-%d", i), ResourcePatternType: kmsg.ACLResourcePatternTypePrefixed,
			Principal: fmt.Sprintf("User:%d", i), Host: "*", Operation: kmsg.ACLOperationAll, PermissionType: kmsg.ACLPermissionTypeAllow,
		}
		if i%2 == 1 {
			acl.ResourcePatternType = kmsg.ACLResourcePatternTypeLiteral
		}
		if i%100 == 0 {
			acl.ResourceName = topicPrefix
		}
		if i == 0 {
			acl.Principal = "User:ANONYMOUS"
		}
		if request.Creations = append(request.Creations, acl); i%perRequest > 0 {
			continue
		}
		reply, err := request.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		for _, result := range reply.Results {
			if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
				return fmt.Errorf("create ACLs: %w", err)
			}
		}
		request.Creations = nil
	}
	return nil
}

// withTLS makes a subject's only client listener a TLS one.
func withTLS(sub *subject, node *rig.Options) (err error) {
	if node.Security, err = rig.NewSecurity(sub.dir, rig.SecurityOptions{Protocol: "SSL"}); err == nil {
		sub.tls, err = node.Security.TLS(rig.Admin)
	}
	return err
}
