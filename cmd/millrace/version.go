package main

import (
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/output"
)

// version is set by the linker: -X main.version=1.2.3.
var version string

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:        "version",
		Usage:       "print the version",
		Description: cmdline.Examples("millrace version", "millrace version --json"),
		Flags:       []cli.Flag{cmdline.JSONFlag()},
		Before:      cmdline.NoArguments,
		Action: func(c *cli.Context) error {
			if c.Bool("json") {
				return output.PrintJSON(map[string]string{
					"version": buildVersion(), "go": runtime.Version(), "os": runtime.GOOS,
					"arch": runtime.GOARCH,
				})
			}
			return output.Linef("millrace %s (%s, %s/%s)", buildVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
