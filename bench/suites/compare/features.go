package compare

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/test/rig"
)

// Variants of Millrace that lack the feature whose cost a case measures.
const (
	noACLs    rig.Kind = "authorizer.class.name="
	noMetrics rig.Kind = "metrics.requests.enable=false"
)

const aclCount = 10_000

// prepareFeature starts a broker for this case alone, so that it and its variant have the same history.
func (r *caseRun) prepareFeature(
	ctx context.Context, kind rig.Kind, prime func(*harness.Subject) error, adjust ...harness.Adjustment,
) (roundFunc, error) {
	sub, err := r.Prepare(kind, 1, adjust...)
	if err != nil {
		return nil, err
	}
	r.cleanups = append(r.cleanups, sub.Discard)
	if err = sub.Run(); err == nil && prime != nil {
		err = prime(sub)
	}
	if err != nil {
		return nil, sub.Explain(err)
	}
	return r.rounds(ctx, sub, r.topicFor(kind), func(sub *harness.Subject, w *load.Writer, f report.Figures) error {
		if r.options.sustained() {
			return sub.Explain(r.sustain(ctx, sub, w, f))
		}
		if err := r.produce(ctx, sub, w, 2*r.options.roundTime, f); err != nil {
			return sub.Explain(err)
		}
		return sub.Explain(sub.Verify(ctx, w))
	})
}

func prepareMetrics(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	return r.prepareFeature(ctx, kind, nil)
}

func prepareACLs(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	if kind == noACLs {
		return r.prepareFeature(ctx, kind, nil)
	}
	authorize := func(_ *harness.Subject, node *rig.Options) error {
		// The generator is no super user. The cluster has no ACL and so is open to it, but its topics have some.
		node.Settings["authorizer.class.name"], node.Settings["allow.everyone.if.no.acl.found"] = "standard", "true"
		return nil
	}
	create := func(sub *harness.Subject) error { return createACLs(ctx, sub, r.options.scaled(aclCount)) }
	return r.prepareFeature(ctx, kind, create, authorize)
}

// createACLs gives a hundredth of the ACLs to the benchmark's own topics, and the last of those to the generator.
func createACLs(ctx context.Context, sub *harness.Subject, count int) error {
	const perRequest = 1000
	client, err := kgo.NewClient(kgo.SeedBrokers(sub.Seeds()...))
	if err != nil {
		return err
	}
	defer client.Close()
	request := kmsg.NewPtrCreateACLsRequest()
	for i := count - 1; i >= 0; i-- {
		acl := kmsg.CreateACLsRequestCreation{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: fmt.Sprintf("team-%d", i),
			ResourcePatternType: kmsg.ACLResourcePatternTypePrefixed,
			Principal:           fmt.Sprintf("User:%d", i), Host: "*", Operation: kmsg.ACLOperationAll, PermissionType: kmsg.ACLPermissionTypeAllow,
		}
		if i%2 == 1 {
			acl.ResourcePatternType = kmsg.ACLResourcePatternTypeLiteral
		}
		if i%100 == 0 {
			acl.ResourceName = harness.TopicPrefix
		}
		if i == 0 {
			acl.Principal = "User:ANONYMOUS"
		}
		request.Creations = append(request.Creations, acl)
		if i%perRequest > 0 {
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
func withTLS(sub *harness.Subject, node *rig.Options) (err error) {
	if node.Security, err = rig.NewSecurity(sub.Dir, rig.SecurityOptions{Protocol: "SSL"}); err == nil {
		sub.TLS, err = node.Security.TLS(rig.Admin)
	}
	return err
}
