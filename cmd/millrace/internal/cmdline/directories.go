package cmdline

import (
	"strings"

	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/exit"
	"millrace/internal/localpath"
)

// RefuseURLs makes a command reject a URL, such as s3://bucket, where it expects a local directory. It checks every
// flag whose help calls its value DIR, so that a new flag cannot be missed.
func RefuseURLs(command *cli.Command) {
	before := command.Before
	command.Before = func(c *cli.Context) error {
		for _, flag := range command.Flags {
			if strings.Contains(FlagUsage(flag), "`DIR`") {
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
		dirs = List(c, name)
	}
	for _, dir := range dirs {
		if err := localpath.Check(dir); err != nil {
			return exit.Usagef("--%s: %w", name, err)
		}
	}
	return nil
}

const defaultDataDir = "./data"

// DataDirsFlag declares a --data-dir that may be repeated.
func DataDirsFlag(usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: "data-dir", Usage: usage, DefaultText: defaultDataDir, KeepSpace: true}
}

// DataDirs reads a DataDirsFlag.
func DataDirs(c *cli.Context) []string {
	if c.IsSet("data-dir") {
		return c.StringSlice("data-dir")
	}
	return []string{defaultDataDir}
}
