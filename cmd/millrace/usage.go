package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"millrace/internal/units"
)

// A usageError is a fault in how the command was called, which trying again cannot cure.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func examples(lines ...string) string { return "Examples:\n  " + strings.Join(lines, "\n  ") }

func flagError(c *cli.Context, err error, _ bool) error {
	if name, ok := strings.CutPrefix(err.Error(), "flag provided but not defined: -"); ok {
		return usagef("unknown flag %s; see '%s --help'", dashed(name), c.Command.HelpName)
	}
	if name, ok := strings.CutPrefix(err.Error(), "flag needs an argument: -"); ok {
		return usagef("%s needs a value; see '%s --help'", dashed(name), c.Command.HelpName)
	}
	return usagef("%v; see '%s --help'", err, c.Command.HelpName)
}

func dashed(name string) string {
	if len(name) == 1 {
		return "-" + name
	}
	return "--" + name
}

// arrange rewrites a command line as people type it into the form that the library parses, which
// has every flag ahead of the first argument.
func arrange(commands []*cli.Command, args []string) ([]string, error) {
	switch {
	case len(args) == 0:
		return nil, nil
	case args[0] == "help":
		args = append(slices.Clone(args[1:]), "--help")
	case args[0] == "--version":
		args = slices.Concat([]string{"version"}, args[1:])
	}
	var path []string
	for len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(args[0]) })
		if i < 0 {
			return nil, unknownCommand(args[0], commands)
		}
		command := commands[i]
		path, args, commands = append(path, args[0]), args[1:], command.Subcommands
		if len(commands) == 0 {
			return append(path, flagsFirst(command, args)...), nil
		}
	}
	if len(args) == 0 || isHelp(args[0]) {
		return append(path, "--help"), nil
	}
	return nil, usagef("expected a command, not %s; flags go after the command, as in 'millrace topic list --json'", args[0])
}

func unknownCommand(name string, commands []*cli.Command) error {
	var names []string
	for _, command := range commands {
		if !command.Hidden {
			names = append(names, command.Name)
		}
	}
	return usagef("unknown command %q; use one of %s", name, strings.Join(names, ", "))
}

func isHelp(arg string) bool { return arg == "-h" || arg == "--help" || arg == "-help" }

func flagsFirst(command *cli.Command, args []string) []string {
	var flags, arguments []string
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			return slices.Concat(flags, []string{"--"}, arguments, args[i+1:])
		case isHelp(arg):
			return []string{"--help"}
		case len(arg) < 2 || arg[0] != '-':
			arguments = append(arguments, arg)
		default:
			flag, valueFollows := longForm(command, arg)
			flags = append(flags, flag)
			if !valueFollows {
				continue
			}
			if i++; i == len(args) {
				return flags // the library reports the missing value
			}
			flags = append(flags, args[i])
		}
	}
	return slices.Concat(flags, []string{"--"}, arguments)
}

// longForm spells a flag out, since the library refuses -H and --header on one command line.
func longForm(command *cli.Command, arg string) (long string, valueFollows bool) {
	name, value, attached := strings.Cut(strings.TrimLeft(arg, "-"), "=")
	i := slices.IndexFunc(command.Flags, func(flag cli.Flag) bool { return slices.Contains(flag.Names(), name) })
	if i < 0 {
		return arg, false
	}
	long = "--" + command.Flags[i].Names()[0]
	if attached {
		return long + "=" + value, false
	}
	_, isSwitch := command.Flags[i].(*cli.BoolFlag)
	return long, !isSwitch
}

func hasFlag(command *cli.Command, name string) bool {
	return slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool { return flag.Names()[0] == name })
}

// exclusive refuses a call that has more than one of the flags.
func exclusive(c *cli.Context, flags ...string) error {
	given := slices.DeleteFunc(slices.Clone(flags), func(name string) bool { return !c.IsSet(name) })
	if len(given) > 1 {
		return usagef("--%s and --%s do not go together; use one of them", given[0], given[1])
	}
	return nil
}

func noArguments(c *cli.Context) error {
	if c.NArg() > 0 {
		return usagef("unexpected argument %q; see '%s --help'", c.Args().First(), c.Command.HelpName)
	}
	return nil
}

func topicArgument(c *cli.Context) (string, error) {
	switch {
	case c.Args().First() == "":
		return "", usagef("name a topic, as in '%s orders'", c.Command.HelpName)
	case c.NArg() > 1:
		return "", usagef("unexpected argument %q after the topic; see '%s --help'", c.Args().Get(1), c.Command.HelpName)
	}
	return c.Args().First(), nil
}

// integerFlag reads a flag that is declared as text, because the library's integers take 010 for
// eight. A flag that the user left out has the value absent, which need not be within the bounds.
func integerFlag[T int16 | int32 | int64](c *cli.Context, name string, least, most, absent T) (T, error) {
	if !c.IsSet(name) {
		return absent, nil
	}
	n, err := strconv.ParseInt(c.String(name), 10, 64)
	if err != nil || n < int64(least) || n > int64(most) {
		return 0, usagef("--%s is %q; give an integer from %d to %d", name, c.String(name), least, most)
	}
	return T(n), nil
}

func sizeFlag(c *cli.Context, name string, least, most uint64) (int64, error) {
	n, err := units.ParseSize(c.String(name))
	if err == nil && (n < least || n > most) {
		err = fmt.Errorf("give a size from %s to %s", humanize.IBytes(least), humanize.IBytes(most))
	}
	if err != nil {
		return 0, usagef("--%s is %q; %w", name, c.String(name), err)
	}
	return int64(n), nil
}

// timeFlag is nil if the user left the flag out.
func timeFlag(c *cli.Context, name string, now time.Time) (*time.Time, error) {
	if !c.IsSet(name) {
		return nil, nil
	}
	when, err := units.ParseTime(c.String(name), now)
	if err != nil {
		return nil, usagef("--%s is %q; %w", name, c.String(name), err)
	}
	return &when, nil
}

// A pair is one NAME=VALUE of a repeated flag.
type pair struct{ name, value string }

func pairsFlag(c *cli.Context, flag string) ([]pair, error) {
	var pairs []pair
	for _, text := range c.StringSlice(flag) {
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			return nil, usagef("--%s: %q has no value; write NAME=VALUE", flag, text)
		}
		pairs = append(pairs, pair{name, value})
	}
	return pairs, nil
}

// keySeparator reads --key-separator. A tab is hard to type in a shell, so \t stands for one.
func keySeparator(c *cli.Context) ([]byte, error) {
	if !c.IsSet("key-separator") {
		return nil, nil
	}
	if c.String("key-separator") == "" {
		return nil, usagef("--key-separator is empty; give the text between key and value, such as :")
	}
	return []byte(strings.ReplaceAll(c.String("key-separator"), `\t`, "\t")), nil
}
