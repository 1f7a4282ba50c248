package cmdline

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/exit"
)

func FlagError(c *cli.Context, err error, _ bool) error {
	if name, ok := strings.CutPrefix(err.Error(), "flag provided but not defined: -"); ok {
		return exit.Usagef("unknown flag %s; see '%s --help'", Dashed(name), c.Command.HelpName)
	}
	if name, ok := strings.CutPrefix(err.Error(), "flag needs an argument: -"); ok {
		return exit.Usagef("%s needs a value; see '%s --help'", Dashed(name), c.Command.HelpName)
	}
	return exit.Usagef("%v; see '%s --help'", err, c.Command.HelpName)
}

func Dashed(name string) string {
	if len(name) == 1 {
		return "-" + name
	}
	return "--" + name
}

// Arrange rewrites a command line as people type it into the form that the library parses, which
// has every flag ahead of the first argument.
func Arrange(commands []*cli.Command, args []string) ([]string, error) {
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
			return append(path, FlagsFirst(command, args)...), nil
		}
	}
	if len(args) == 0 || isHelp(args[0]) {
		return append(path, "--help"), nil
	}
	return nil, exit.Usagef("expected a command, not %s; flags go after the command, as in 'millrace topic list --json'", args[0])
}

func unknownCommand(name string, commands []*cli.Command) error {
	var names []string
	for _, command := range commands {
		if !command.Hidden {
			names = append(names, command.Name)
		}
	}
	return exit.Usagef("unknown command %q; use one of %s", name, strings.Join(names, ", "))
}

func isHelp(arg string) bool { return arg == "-h" || arg == "--help" || arg == "-help" }

func FlagsFirst(command *cli.Command, args []string) []string {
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
			flag, valueFollows := LongForm(command, arg)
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

// LongForm spells a flag out, since the library refuses -H and --header on one command line.
func LongForm(command *cli.Command, arg string) (long string, valueFollows bool) {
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
