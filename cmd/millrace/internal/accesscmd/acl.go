// Package accesscmd is "millrace acl", "user" and "quota": who may connect, what they may do, and how fast.
package accesscmd

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/urfave/cli/v2"

	"millrace/broker/acl"
	"millrace/broker/auth"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
)

// ACLCommand returns "millrace acl".
func ACLCommand() *cli.Command {
	const produce = "millrace acl add --principal User:shop --producer --topic orders"
	return &cli.Command{
		Name:        "acl",
		Usage:       "add, list and remove ACLs",
		Description: cmdline.Examples(produce, "millrace acl list"),
		Subcommands: []*cli.Command{
			{
				Name:  "add",
				Usage: "allow or deny operations",
				Description: cmdline.Examples(produce,
					"millrace acl add --principal User:billing --consumer --topic orders --group billing",
					"millrace acl add --principal User:web --operation all --topic web. --prefixed",
					"millrace acl add --principal 'User:*' --deny --operation write --topic '*' --host 192.0.2.0/24"),
				Flags: aclFlags(
					cmdline.SwitchFlag("producer", "allow write, describe and create on the topics, and write and describe on the transactional ids"),
					cmdline.SwitchFlag("consumer", "allow what a consumer needs on the topics and groups"),
					cmdline.SwitchFlag("deny", "deny instead of allow; a deny ACL overrides every allow ACL")),
				Before: cmdline.NoArguments,
				Action: addACLs,
			},
			{
				Name:  "list",
				Usage: "list the ACLs, or those that the flags select",
				Description: cmdline.Examples("millrace acl list --json", "millrace acl list --principal User:shop",
					"millrace acl list --topic orders --match"),
				Flags:  aclFilterFlags(),
				Before: cmdline.NoArguments,
				Action: listACLs,
			},
			{
				Name:  "remove",
				Usage: "remove the ACLs that 'list' shows with the same flags",
				Description: cmdline.Examples("millrace acl remove --principal User:shop",
					"millrace acl remove --topic web. --prefixed --operation all"),
				Flags:  append(aclFilterFlags(), cmdline.SwitchFlag("all", "remove every ACL")),
				Before: cmdline.NoArguments,
				Action: removeACLs,
			},
		},
	}
}

func addACLs(c *cli.Context) error {
	entries, err := entriesFromFlags(c)
	if err != nil {
		return err
	}
	cl, err := client.Connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	reply, err := acl.CreateRequest(entries).RequestWith(c.Context, cl)
	for i := 0; err == nil && i < len(reply.Results); i++ {
		err = client.CodeError(reply.Results[i].ErrorCode, reply.Results[i].ErrorMessage)
	}
	if err != nil {
		return fmt.Errorf("add the ACLs: %w", err)
	}
	return printACLs(c, "Added", entries)
}

func listACLs(c *cli.Context) error {
	filters, err := filtersFromFlags(c)
	if err != nil {
		return err
	}
	cl, err := client.Connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	var entries []acl.Entry
	for _, f := range filters {
		request := kmsg.DescribeACLsRequest{
			ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
			Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
		}
		reply, err := request.RequestWith(c.Context, cl)
		if err == nil {
			err = client.CodeError(reply.ErrorCode, reply.ErrorMessage)
		}
		if err != nil {
			return fmt.Errorf("list the ACLs: %w", err)
		}
		entries = append(entries, acl.Described(reply)...)
	}
	return printACLs(c, "", entries)
}

func removeACLs(c *cli.Context) error {
	filters, err := filtersFromFlags(c)
	if err != nil {
		return err
	}
	if (filters[0].ResourceType == kmsg.ACLResourceTypeAny && filters[0].Principal == nil && filters[0].Host == nil) != c.Bool("all") {
		return exit.Usagef("select ACLs by a principal, a resource or a host, or else give --all")
	}
	cl, err := client.Connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	reply, err := (&kmsg.DeleteACLsRequest{Filters: filters}).RequestWith(c.Context, cl)
	if err != nil {
		return fmt.Errorf("remove the ACLs: %w", err)
	}
	var removed []acl.Entry
	for _, r := range reply.Results {
		err = cmp.Or(err, client.CodeError(r.ErrorCode, r.ErrorMessage))
		for _, a := range r.MatchingACLs {
			err = cmp.Or(err, client.CodeError(a.ErrorCode, a.ErrorMessage))
			removed = append(removed, acl.Entry{
				Kind: acl.Kind(a.ResourceType), Pattern: acl.Pattern(a.ResourcePatternType), Name: a.ResourceName,
				Principal: auth.Principal(a.Principal), Host: a.Host, Operation: acl.Operation(a.Operation),
				Permission: acl.Permission(a.PermissionType),
			})
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("remove the ACLs: %w", err)
	case len(removed) == 0 && !c.Bool("all"): // a misspelt name must not look like a success
		return errors.New("no ACL matches; 'millrace acl list' shows those that there are")
	}
	return printACLs(c, "Removed", removed)
}

// printACLs prints entries, under a line such as "Added 2 ACLs." if there is a verb.
func printACLs(c *cli.Context, verb string, entries []acl.Entry) error {
	summaries := acl.Summarize(entries)
	rows := output.Table{{"PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST"}}
	for _, s := range summaries {
		rows.Add(s.Principal, s.Permission, s.Operation, s.Resource, s.Name, s.Pattern, s.Host)
	}
	if verb != "" && !c.Bool("json") {
		return cmp.Or(output.Linef("%s %s.", verb, output.Plural(len(summaries), "ACL")), rows.Print())
	}
	return cmdline.Print(c, summaries, rows)
}
