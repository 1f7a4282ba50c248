// Package cmdline declares and reads the flags and arguments that commands share, and reorders a command
// line into the form that urfave/cli parses. Invalid input gives an [exit.UsageError].
package cmdline

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/internal/units"
)

// Confirm asks the user to accept a loss of data, unless --yes is given.
func Confirm(c *cli.Context) error {
	if c.Bool("yes") {
		return nil
	}
	if !output.IsTerminal(os.Stdin) {
		return errors.New("nothing was changed, since there is no terminal to ask on; add --yes to accept the loss")
	}
	fmt.Fprint(os.Stderr, "Type yes to go on: ")
	if answer, _ := bufio.NewReader(os.Stdin).ReadString('\n'); !strings.EqualFold(strings.TrimSpace(answer), "yes") {
		return errors.New("nothing was changed")
	}
	return nil
}

// FlagUsage returns a flag's help text.
func FlagUsage(f cli.Flag) string {
	if documented, ok := f.(cli.DocGenerationFlag); ok {
		return documented.GetUsage()
	}
	return ""
}

// List reads a flag that may be repeated, and whose values may be lists with commas.
func List(c *cli.Context, name string) []string {
	return strings.FieldsFunc(strings.Join(c.StringSlice(name), ","), func(r rune) bool { return r == ',' })
}

// SwitchFlag declares a flag that takes no value. Here and below, a short name may follow a comma, as in "follow,f".
func SwitchFlag(name, usage string) cli.Flag {
	names := strings.Split(name, ",")
	return &cli.BoolFlag{Name: names[0], Aliases: names[1:], Usage: usage, DisableDefaultText: true}
}

// StringFlag declares a flag that takes a value. The word in backquotes in usage stands for the value in the help.
func StringFlag(name, usage string) cli.Flag { return DefaultFlag(name, usage, "") }

// DefaultFlag is a StringFlag whose help describes a default. The command applies that default itself.
func DefaultFlag(name, usage, defaultText string) cli.Flag {
	names := strings.Split(name, ",")
	return &cli.StringFlag{Name: names[0], Aliases: names[1:], Usage: usage, DefaultText: defaultText}
}

// JSONFlag declares --json.
func JSONFlag() cli.Flag { return SwitchFlag("json", "print JSON") }

// Examples formats the examples that end a command's description. A test parses each of them.
func Examples(lines ...string) string { return "Examples:\n  " + strings.Join(lines, "\n  ") }

// HasFlag reports whether a command declares a flag with this long name.
func HasFlag(command *cli.Command, name string) bool {
	return slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool { return flag.Names()[0] == name })
}

// Exclusive fails if more than one of the flags is given.
func Exclusive(c *cli.Context, flags ...string) error {
	given := slices.DeleteFunc(slices.Clone(flags), func(name string) bool { return !c.IsSet(name) })
	if len(given) > 1 {
		return exit.Usagef("--%s and --%s do not go together; use one of them", given[0], given[1])
	}
	return nil
}

// NoArguments is the Before function of a command that takes only flags.
func NoArguments(c *cli.Context) error {
	if c.NArg() > 0 {
		return exit.Usagef("unexpected argument %q; see '%s --help'", c.Args().First(), c.Command.HelpName)
	}
	return nil
}

// OneArgument returns a command's only argument. The noun and the example are for the error if there is none.
func OneArgument(c *cli.Context, noun, example string) (string, error) {
	switch {
	case c.Args().First() == "":
		return "", exit.Usagef("name a %s, as in '%s %s'", noun, c.Command.HelpName, example)
	case c.NArg() > 1:
		return "", exit.Usagef("unexpected argument %q after the %s; see '%s --help'", c.Args().Get(1), noun, c.Command.HelpName)
	}
	return c.Args().First(), nil
}

// TopicArgument returns a command's only argument, which is a topic's name.
func TopicArgument(c *cli.Context) (string, error) { return OneArgument(c, "topic", "orders") }

// Int reads a decimal integer from least to most. The flag is declared as a string, because urfave/cli reads 010 as
// octal. If it is not given, Int returns absent, which need not be within the bounds.
func Int[T int16 | int32 | int64](c *cli.Context, name string, least, most, absent T) (T, error) {
	if !c.IsSet(name) {
		return absent, nil
	}
	n, err := strconv.ParseInt(c.String(name), 10, 64)
	if err != nil || n < int64(least) || n > int64(most) {
		return 0, exit.Usagef("--%s is %q; give an integer from %d to %d", name, c.String(name), least, most)
	}
	return T(n), nil
}

// Size reads a number of bytes from least to most, such as 10MiB.
func Size(c *cli.Context, name string, least, most uint64) (int64, error) {
	n, err := units.ParseSize(c.String(name))
	if err == nil && (n < least || n > most) {
		err = fmt.Errorf("give a size from %s to %s", humanize.IBytes(least), humanize.IBytes(most))
	}
	if err != nil {
		return 0, exit.Usagef("--%s is %q; %w", name, c.String(name), err)
	}
	return int64(n), nil
}

// Time reads a time, or a duration before now. It returns nil if the flag is not given.
func Time(c *cli.Context, name string, now time.Time) (*time.Time, error) {
	if !c.IsSet(name) {
		return nil, nil
	}
	when, err := units.ParseTime(c.String(name), now)
	if err != nil {
		return nil, exit.Usagef("--%s is %q; %w", name, c.String(name), err)
	}
	return &when, nil
}

// A Pair is one NAME=VALUE of a repeated flag.
type Pair struct{ Name, Value string }

// Pairs reads a repeated flag whose values are NAME=VALUE.
func Pairs(c *cli.Context, flag string) ([]Pair, error) {
	var pairs []Pair
	for _, text := range c.StringSlice(flag) {
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			return nil, exit.Usagef("--%s: %q has no value; write NAME=VALUE", flag, text)
		}
		pairs = append(pairs, Pair{name, value})
	}
	return pairs, nil
}

// Print prints a command's result: value as JSON if --json is given, and otherwise rows.
func Print(c *cli.Context, value any, rows output.Table) error {
	if c.Bool("json") {
		return output.PrintJSON(value)
	}
	return rows.Print()
}
