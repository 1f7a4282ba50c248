package accesscmd

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/urfave/cli/v2"

	"millrace/broker/acl"
	"millrace/broker/auth"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
)

func aclFlags(more ...cli.Flag) []cli.Flag {
	repeated := func(name, usage string) cli.Flag {
		return &cli.StringSliceFlag{Name: name, Usage: usage + "; may be repeated", KeepSpace: true}
	}
	return slices.Concat([]cli.Flag{
		client.BrokersFlag(),
		repeated("principal", "for the principal `User:NAME`, or User:* for everyone"),
		repeated("operation", "the `OPERATION`, such as read, write, describe or all"),
		repeated("topic", "on the topic `NAME`, or * for all"),
		repeated("group", "on the group `NAME`, or * for all"),
		repeated("transactional-id", "on the transactional `ID`, or * for all"),
		repeated("user-principal", "on the delegation tokens of `User:NAME`, or * for everyone's"),
		repeated("delegation-token", "on the delegation token with this `ID`, or * for all"),
		cmdline.SwitchFlag("cluster", "on the cluster"),
		cmdline.SwitchFlag("prefixed", "match resource names by prefix"),
		repeated("host", "from the IP `ADDRESS` or CIDR block"),
	}, more, []cli.Flag{cmdline.JSONFlag()})
}

func aclFilterFlags() []cli.Flag {
	return aclFlags(
		cmdline.SwitchFlag("match", "also select prefixed and wildcard ACLs that apply to each name"),
		cmdline.SwitchFlag("allow", "select only allow ACLs"),
		cmdline.SwitchFlag("deny", "select only deny ACLs"))
}

// resourceFlags name resources as in kafka-acls.
var resourceFlags = []struct {
	name string
	kind acl.Kind
}{
	{"topic", acl.Topic},
	{"group", acl.Group},
	{"transactional-id", acl.TransactionalID},
	{"user-principal", acl.User},
	{"delegation-token", acl.DelegationToken},
}

// resourcesFromFlags returns an entry for each resource named, with only its kind, pattern and name set.
func resourcesFromFlags(c *cli.Context) (resources []acl.Entry) {
	pattern := acl.Literal
	if c.Bool("prefixed") {
		pattern = acl.Prefixed
	}
	for _, flag := range resourceFlags {
		for _, name := range c.StringSlice(flag.name) {
			resources = append(resources, acl.Entry{Kind: flag.kind, Pattern: pattern, Name: name})
		}
	}
	if c.Bool("cluster") {
		resources = append(resources, acl.Entry{Kind: acl.Cluster, Pattern: acl.Literal, Name: acl.ClusterName})
	}
	return resources
}

func operationsFromFlags(c *cli.Context) (operations []acl.Operation, err error) {
	for _, text := range c.StringSlice("operation") {
		operation, err := acl.ParseOperation(text)
		if err != nil {
			return nil, exit.Usagef("%v", err)
		}
		operations = append(operations, operation)
	}
	return operations, nil
}

// aclRoles are the operations that --producer and --consumer allow, as in kafka-acls.
var aclRoles = map[string]map[acl.Kind][]acl.Operation{
	"producer": {acl.Topic: {acl.Write, acl.Describe, acl.Create}, acl.TransactionalID: {acl.Write, acl.Describe}},
	"consumer": {acl.Topic: {acl.Read, acl.Describe}, acl.Group: {acl.Read}},
}

// checkAddition rejects incomplete flags.
func checkAddition(c *cli.Context, resources []acl.Entry) error {
	switch role := c.Bool("producer") || c.Bool("consumer"); {
	case !c.IsSet("principal"):
		return exit.Usagef("say whom the ACL is for, as in --principal User:alice")
	case len(resources) == 0:
		return exit.Usagef("name a resource with --topic, --group, --transactional-id, --user-principal, --delegation-token or --cluster")
	case role && (c.Bool("deny") || !c.IsSet("topic")):
		return exit.Usagef("--producer and --consumer need a --topic, and cannot go with --deny")
	case c.Bool("consumer") && !c.IsSet("group"):
		return exit.Usagef("--consumer needs a --group; without one, use --operation read")
	}
	return nil
}

// operationsOn returns the operations that the flags name for one kind of resource.
func operationsOn(c *cli.Context, kind acl.Kind) ([]acl.Operation, error) {
	operations, err := operationsFromFlags(c)
	if err != nil {
		return nil, err
	}
	for role, needs := range aclRoles {
		if c.Bool(role) {
			operations = append(operations, needs[kind]...)
		}
	}
	if len(operations) == 0 {
		return nil, exit.Usagef("say what may be done to the %s, with --operation, --producer or --consumer", kind)
	}
	return operations, nil
}

func entriesFromFlags(c *cli.Context) (entries []acl.Entry, err error) {
	resources := resourcesFromFlags(c)
	if err := checkAddition(c, resources); err != nil {
		return nil, err
	}
	for _, e := range resources {
		operations, err := operationsOn(c, e.Kind)
		if err != nil {
			return nil, err
		}
		e.Permission = acl.Allow
		if c.Bool("deny") {
			e.Permission = acl.Deny
		}
		for _, e.Operation = range operations {
			for _, principal := range c.StringSlice("principal") {
				for _, e.Host = range orElse(c.StringSlice("host"), acl.Wildcard) {
					e.Principal = auth.Principal(principal)
					if err := cmp.Or(e.CheckMatchable(), e.Check()); err != nil {
						return nil, exit.Usagef("%v", err)
					}
					entries = append(entries, e)
				}
			}
		}
	}
	return entries, nil
}

func orElse[T any](list []T, fallback T) []T {
	if len(list) == 0 {
		return []T{fallback}
	}
	return list
}

// filterTexts returns a flag's values for an ACL filter, or one nil, which matches anything, if it is not given.
func filterTexts(c *cli.Context, flag string) (texts []*string) {
	for _, text := range c.StringSlice(flag) {
		texts = append(texts, &text)
	}
	return orElse(texts, nil)
}

// filtersFromFlags returns a filter for each combination of the flags' values, and always at least one.
func filtersFromFlags(c *cli.Context) (filters []kmsg.DeleteACLsRequestFilter, err error) {
	operations, err := operationsFromFlags(c)
	if err != nil {
		return nil, err
	}
	resources, anything := resourcesFromFlags(c), acl.Entry{Kind: acl.AnyKind, Pattern: acl.AnyPattern}
	f := kmsg.DeleteACLsRequestFilter{PermissionType: kmsg.ACLPermissionTypeAny}
	switch {
	case c.Bool("allow") && c.Bool("deny"):
		return nil, exit.Usagef("give only one of --allow and --deny")
	case c.Bool("match") && (c.Bool("prefixed") || len(resources) == 0):
		return nil, exit.Usagef("--match needs a resource's whole name, as in --topic orders --match")
	case c.Bool("allow"):
		f.PermissionType = kmsg.ACLPermissionTypeAllow
	case c.Bool("deny"):
		f.PermissionType = kmsg.ACLPermissionTypeDeny
	}
	if c.Bool("prefixed") {
		anything.Pattern = acl.Prefixed
	}
	for _, r := range orElse(resources, anything) {
		if c.Bool("match") {
			r.Pattern = acl.Match
		}
		f.ResourceType, f.ResourcePatternType = kmsg.ACLResourceType(r.Kind), kmsg.ACLResourcePatternType(r.Pattern)
		if len(resources) > 0 {
			f.ResourceName = &r.Name
		}
		for _, operation := range orElse(operations, acl.AnyOperation) {
			for _, f.Principal = range filterTexts(c, "principal") {
				for _, f.Host = range filterTexts(c, "host") {
					f.Operation = kmsg.ACLOperation(operation)
					filters = append(filters, f)
				}
			}
		}
	}
	return filters, nil
}
