package servecmd

import (
	"errors"
	"slices"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/internal/host"
)

// DoctorCommand returns "millrace doctor".
func DoctorCommand() *cli.Command {
	return &cli.Command{
		Name:  "doctor",
		Usage: "check this host's settings, and give the fix for each finding",
		Description: "It changes nothing, and exits with 1 if a finding is serious. It checks the resource limits of\n" +
			"its own process, so run it as the same user, and in the same container, as the broker.\n\n" + cmdline.Examples(
			"millrace doctor --data-dir /var/lib/millrace",
			"millrace doctor --json",
		),
		Flags: []cli.Flag{
			cmdline.DataDirsFlag("check the file system that holds `DIR`"),
			&cli.StringFlag{Name: "root", Usage: "read /proc and /sys under `DIR`", Value: "/"},
			cmdline.JSONFlag(),
		},
		Before: cmdline.NoArguments,
		Action: doctor,
	}
}

func doctor(c *cli.Context) error {
	dirs := cmdline.DataDirs(c)
	if c.String("root") == "" || slices.Contains(dirs, "") {
		return exit.Usagef("--root and --data-dir cannot be empty; give a directory")
	}
	findings, err := host.Inspect(c.String("root"), dirs...)
	if err != nil {
		return err
	}
	if c.Bool("json") {
		err = output.PrintJSON(findings)
	} else {
		err = output.Lines(findings.Lines())
	}
	if err == nil && len(findings.With(host.Serious)) > 0 {
		return errors.New("the host has serious findings; each has its fix above")
	}
	return err
}

// warnAboutHost writes one line for all the serious findings, if there are any.
func warnAboutHost(logger zerolog.Logger, dataDirs ...string) {
	findings, _ := host.Inspect("/", dataDirs...) // a host that cannot be checked has no findings
	var serious []string
	for _, f := range findings.With(host.Serious) {
		serious = append(serious, f.String())
	}
	if len(serious) > 0 {
		logger.Warn().Strs("findings", serious).Msg("this host puts the broker at risk; 'millrace doctor' gives the fixes")
	}
}
