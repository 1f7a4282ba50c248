// Millrace is a log broker that speaks Kafka's protocol. "millrace serve" runs one, and "millrace dev"
// a local cluster. docs/reference/command-line.md describes every command.
//
// Each family of commands is a package under internal whose name ends in "cmd", and none imports
// another. To add a command, return a *cli.Command from one of them and list it in newApp.
//
// Results go to standard output, and everything else to standard error. A command that fails
// prints one line with the cause and the likely fix, and exits with a status from internal/exit.
package main
