// Package completion is shell completion: the scripts, and the hidden command that they call.
package completion

import (
	"context"
	"embed"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"millrace/broker/quota"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
)

// The scripts know no command or flag: they ask the binary, so an installed one never goes stale.
//
//go:embed scripts
var completionScripts embed.FS

const (
	// completionTimeout keeps a shell responsive when the broker is not.
	completionTimeout = time.Second
	// completeFiles is the line that tells a script to offer file names.
	completeFiles = ":files"
)

var shells = []string{"bash", "zsh", "fish"}

// flagChoices are the words that a flag takes, by the flag's name.
var flagChoices = map[string][]string{
	"acks":        {"all", "1", "0"},
	"before":      {"end"},
	"compression": {"none", "gzip", "snappy", "lz4", "zstd"},
	"ignore":      {"partition", "timestamp"},
	"isolation":   {"committed", "uncommitted"},
	"offset":      {"start", "end"},
	"to":          {"start", "end"},
}

// Command returns "millrace completion".
func Command() *cli.Command {
	return &cli.Command{
		Name:      "completion",
		Usage:     "print the completion script for bash, zsh or fish",
		ArgsUsage: "SHELL",
		Description: "It completes commands and flags, and asks the broker for topics, groups and transactional ids.\n\n" + cmdline.Examples(
			"source <(millrace completion bash)",
			"millrace completion zsh > ~/.zfunc/_millrace",
			"millrace completion fish > ~/.config/fish/completions/millrace.fish",
		),
		Action: func(c *cli.Context) error {
			if c.NArg() != 1 || !slices.Contains(shells, c.Args().First()) {
				return exit.Usagef("name one shell, bash, zsh or fish, as in 'millrace completion bash'")
			}
			script, err := completionScripts.ReadFile("scripts/millrace." + c.Args().First())
			if err == nil {
				_, err = os.Stdout.Write(script)
			}
			return err
		},
	}
}

// HiddenCommand returns the command that the scripts call, with the words up to the cursor. It prints a line for each
// way to finish the last word, with a tab before any explanation.
func HiddenCommand() *cli.Command {
	return &cli.Command{
		Name:   "__complete",
		Hidden: true,
		Action: func(c *cli.Context) error {
			words := c.Args().Slice()
			if len(words) == 0 {
				words = []string{""}
			}
			for _, line := range complete(c, words[:len(words)-1], words[len(words)-1]) {
				if _, err := fmt.Println(line); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func complete(c *cli.Context, before []string, word string) []string {
	if len(before) > 0 && before[0] == "help" {
		before = before[1:]
	}
	command := &cli.Command{Subcommands: c.App.Commands}
	for ; len(command.Subcommands) > 0 && len(before) > 0; before = before[1:] {
		command = command.Command(before[0])
		if command == nil {
			return nil
		}
	}
	var candidates []string
	switch {
	case len(command.Subcommands) == 0:
		candidates = completeCall(c, command, before, word)
	case strings.HasPrefix(word, "-"):
		candidates = flagCandidates(command)
	default:
		for _, sub := range command.VisibleCommands() {
			candidates = append(candidates, sub.Name+"\t"+sub.Usage)
		}
	}
	return slices.DeleteFunc(candidates, func(s string) bool { return s != completeFiles && !strings.HasPrefix(s, word) })
}

// completeCall completes a flag, a flag's value or an argument of a command.
func completeCall(c *cli.Context, command *cli.Command, before []string, word string) []string {
	flagsEnded := slices.Contains(before, "--")
	if n := len(before); n > 0 && !flagsEnded && strings.HasPrefix(before[n-1], "-") {
		if long, valueFollows, _ := cmdline.LongForm(command, before[n-1]); valueFollows {
			return valueCandidates(parseCall(c, command, before[:n-1]), long, "")
		}
	}
	call := parseCall(c, command, before)
	if name, _, attached := strings.Cut(word, "="); !flagsEnded && strings.HasPrefix(word, "-") {
		if !attached {
			return flagCandidates(command)
		}
		long, _, _ := cmdline.LongForm(command, name)
		return valueCandidates(call, long, name+"=")
	}
	if call.NArg() > 0 || command.Name == "create" {
		return nil
	}
	return candidatesFor(call, strings.Trim(command.ArgsUsage, "[]"))
}

// parseCall parses as much of an unfinished command line as it can, to learn which broker to ask for names.
func parseCall(c *cli.Context, command *cli.Command, args []string) *cli.Context {
	set := flag.NewFlagSet(command.Name, flag.ContinueOnError)
	set.SetOutput(io.Discard)
	for _, f := range command.Flags {
		_ = f.Apply(set)
	}
	args, _ = cmdline.FlagsFirst(command, args)
	_ = set.Parse(args)
	call := cli.NewContext(c.App, set, c)
	call.Command = command
	return call
}

func flagCandidates(command *cli.Command) []string {
	var candidates []string
	for _, f := range command.VisibleFlags() {
		if name := f.Names()[0]; name != "help" {
			candidates = append(candidates, cmdline.Dashed(name)+"\t"+strings.ReplaceAll(cmdline.FlagUsage(f), "`", ""))
		}
	}
	return append(candidates, "--help\tshow help")
}

func valueCandidates(call *cli.Context, long, prefix string) []string {
	name := strings.TrimPrefix(long, "--")
	i := slices.IndexFunc(call.Command.Flags, func(f cli.Flag) bool { return f.Names()[0] == name })
	if i < 0 {
		return nil
	}
	var candidates []string
	if quoted := strings.Split(cmdline.FlagUsage(call.Command.Flags[i]), "`"); len(quoted) > 1 {
		candidates = candidatesFor(call, quoted[1])
	}
	if candidates == nil {
		candidates = slices.Clone(flagChoices[name])
	}
	for i, candidate := range candidates {
		if candidate != completeFiles {
			candidates[i] = prefix + candidate
		}
	}
	return candidates
}

// candidatesFor returns the values for a placeholder in the help text, such as TOPIC.
func candidatesFor(call *cli.Context, placeholder string) []string {
	switch placeholder {
	case "DIR", "FILE":
		return []string{completeFiles}
	case "SHELL":
		return slices.Clone(shells)
	case "TOPIC", "GROUP", "ID", "USER", "CLIENT":
		// A name with a control character could forge a line, and a shell would obey it.
		unsafe := func(name string) bool { return output.Escape(name) != name || name == completeFiles }
		return slices.DeleteFunc(namesInCluster(call, placeholder), unsafe)
	}
	return nil
}

// namesInCluster asks the cluster for names. It ignores failures, since a shell has nowhere to show them.
func namesInCluster(call *cli.Context, kind string) []string {
	ctx, cancel := context.WithTimeout(call.Context, completionTimeout)
	defer cancel()
	call.Context = ctx
	cl, err := client.Connect(call)
	if err != nil {
		return nil
	}
	defer cl.Close()
	switch kind {
	case "TOPIC":
		topics, _ := cl.Admin.ListTopics(ctx)
		return topics.Names()
	case "GROUP":
		groups, _ := cl.Admin.ListGroups(ctx)
		return groups.Groups()
	case "USER", "CLIENT":
		return namesWithQuotas(ctx, cl, kind == "USER")
	}
	transactions, _ := cl.Admin.ListTransactions(ctx, nil, nil)
	return slices.Sorted(slices.Values(transactions.TransactionalIDs()))
}

// namesWithQuotas completes a USER or a CLIENT.
func namesWithQuotas(ctx context.Context, cl *client.Client, users bool) (names []string) {
	all, _ := cl.Quotas(ctx, quota.Entity{})
	for _, q := range all {
		name := q.Client.Text
		if users {
			name = q.User.Text
		}
		if name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
