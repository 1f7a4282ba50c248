package main

import (
	"strings"

	"github.com/urfave/cli/v2"

	"millrace/internal/localpath"
)

// refuseURLs has a command check each flag whose help calls its value DIR, so that no such flag is missed.
func refuseURLs(command *cli.Command) {
	before := command.Before
	command.Before = func(c *cli.Context) error {
		for _, flag := range command.Flags {
			if strings.Contains(flagUsage(flag), "`DIR`") {
				if err := checkDirectories(c, flag); err != nil {
					return err
				}
			}
		}
		if before == nil {
			return nil
		}
		return before(c)
	}
}

func checkDirectories(c *cli.Context, flag cli.Flag) error {
	name := flag.Names()[0]
	dirs := strings.Split(c.String(name), ",")
	if _, repeats := flag.(*cli.StringSliceFlag); repeats {
		dirs = listFlag(c, name)
	}
	for _, dir := range dirs {
		if err := localpath.Check(dir); err != nil {
			return usagef("--%s: %w", name, err)
		}
	}
	return nil
}
