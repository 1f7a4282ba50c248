package main

import (
	"fmt"
	"os"

	"github.com/urfave/cli/v2"
)

func main() {
	err := run(os.Args[1:])
	if err == nil {
		return
	}
	notify("%v", err)
	os.Exit(exitStatus(err))
}

func run(args []string) error {
	app := newApp()
	args, err := arrange(app.Commands, args)
	if err != nil {
		return err
	}
	return app.Run(append([]string{app.Name}, args...))
}

func newApp() *cli.App {
	app := &cli.App{
		Name:     "millrace",
		HelpName: "millrace",
		Usage:    "a log broker for Kafka clients",
		Description: examples(
			"millrace serve",
			"echo hello | millrace produce greetings",
			"millrace consume greetings",
		),
		Commands: []*cli.Command{
			serveCommand(), topicCommand(), groupCommand(), txnCommand(), produceCommand(), consumeCommand(), clusterCommand(),
			userCommand(), devCommand(), logCommand(), backupCommand(), restoreCommand(), importCommand(), doctorCommand(), healthCommand(), benchCommand(), versionCommand(),
			aclCommand(), quotaCommand(),
			completionCommand(), completeCommand(),
		},
		HideHelpCommand:           true,
		DisableSliceFlagSeparator: true, // settings and headers have commas in their values
		OnUsageError:              flagError,
		ExitErrHandler:            func(*cli.Context, error) {}, // main reports and exits
	}
	prepare(app.Commands)
	return app
}

func prepare(commands []*cli.Command) {
	for _, command := range commands {
		command.HideHelpCommand = true // or no topic could be called "help" or "h"
		command.OnUsageError = flagError
		command.Flags = withSecurityFlags(command.Flags)
		if hasFlag(command, "brokers") {
			explainFailures(command)
		}
		refuseURLs(command)
		prepare(command.Subcommands)
	}
}

// notify prints one line for the user, apart from a command's results.
func notify(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "millrace:", escape(fmt.Sprintf(format, args...)))
}
