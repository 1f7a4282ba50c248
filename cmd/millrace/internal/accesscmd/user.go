package accesscmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/urfave/cli/v2"

	"millrace/broker/authn"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
)

// Scripts rely on the JSON of these types: add fields, and never rename or remove one.
type (
	userSummary struct {
		Name        string           `json:"name"`
		Credentials []userCredential `json:"credentials"`
	}
	userCredential struct {
		Mechanism  string `json:"mechanism"`
		Iterations int32  `json:"iterations"`
	}
)

// UserCommand returns "millrace user".
func UserCommand() *cli.Command {
	return &cli.Command{
		Name:        "user",
		Usage:       "manage the users who log in with passwords",
		Description: cmdline.Examples("millrace user set alice", "millrace user list"),
		Subcommands: []*cli.Command{
			{
				Name: "set", ArgsUsage: "NAME",
				Usage: "add a user, or change its password",
				Description: "The password is asked for on a terminal, and otherwise read from standard input. It is used for\n" +
					"PLAIN, both SCRAM mechanisms and the HTTP port.\n\n" +
					cmdline.Examples("millrace user set alice", "millrace user set billing < billing.password"),
				Flags: []cli.Flag{
					client.BrokersFlag(),
					cmdline.DefaultFlag("iterations", "use `N` SCRAM iterations", fmt.Sprint(authn.MinIterations)),
				},
				Action: withUser(setUser),
			},
			{
				Name:        "list",
				Usage:       "list the users",
				Description: cmdline.Examples("millrace user list", "millrace user list --json"),
				Flags:       []cli.Flag{client.BrokersFlag(), cmdline.JSONFlag()},
				Before:      cmdline.NoArguments,
				Action:      client.Action(listUsers),
			},
			{
				Name: "delete", ArgsUsage: "NAME",
				Usage:       "delete a user, and close its connections",
				Description: cmdline.Examples("millrace user delete alice"),
				Flags:       []cli.Flag{client.BrokersFlag()},
				Action:      withUser(deleteUser),
			},
		},
	}
}

func withUser(action func(*cli.Context, *client.Client, string) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		if c.NArg() != 1 { // the error does not quote a second argument, which may be a password
			return exit.Usagef("name one user, and no password; see '%s --help'", c.Command.HelpName)
		}
		if err := authn.CheckName(c.Args().First()); err != nil {
			return exit.Usagef("%v", err)
		}
		return client.With(c, func(cl *client.Client) error { return action(c, cl, c.Args().First()) })
	}
}

func newPassword(name string) (string, error) {
	if !output.IsTerminal(os.Stdin) {
		return client.ReadSecret(os.Stdin, "standard input")
	}
	password, err := client.PromptPassword(fmt.Sprintf("New password for %s: ", name))
	if err != nil {
		return "", err
	}
	again, err := client.PromptPassword("Again: ")
	if err == nil && (password == "" || again != password) {
		err = errors.New("the passwords are empty or differ; nothing was changed")
	}
	return password, err
}

// alterUser changes one credential, which is as many as Kafka takes for a user in one request.
func alterUser(c *cli.Context, cl *client.Client, name string, deletion []kadm.DeleteSCRAM, set ...kadm.UpsertSCRAM) error {
	results, err := cl.Admin.AlterUserSCRAMs(c.Context, deletion, set)
	if err = cmp.Or(err, results[name].Err); err != nil {
		return fmt.Errorf("user %q: %s (%w)", name, cmp.Or(results[name].ErrMessage, "the change failed"), err)
	}
	return nil
}

var scramMechanisms = []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512}

func setUser(c *cli.Context, cl *client.Client, name string) error {
	iterations, err := cmdline.Int[int32](c, "iterations", authn.MinIterations, authn.MaxIterations, authn.MinIterations)
	if err != nil {
		return err
	}
	password, err := newPassword(name)
	if err != nil {
		return err
	}
	for i, mechanism := range scramMechanisms {
		credential := kadm.UpsertSCRAM{User: name, Mechanism: mechanism, Iterations: iterations, Password: password}
		if err := alterUser(c, cl, name, nil, credential); err != nil {
			if i > 0 {
				err = fmt.Errorf("%w; only %s has the new password, so set it again", err, scramMechanisms[0])
			}
			return err
		}
	}
	return output.Linef("Set the password of user %s.", name)
}

func deleteUser(c *cli.Context, cl *client.Client, name string) error {
	found := false
	for _, mechanism := range scramMechanisms {
		err := alterUser(c, cl, name, []kadm.DeleteSCRAM{{User: name, Mechanism: mechanism}})
		found = found || err == nil
		if err != nil && !errors.Is(err, kerr.ResourceNotFound) {
			return err
		}
	}
	if !found {
		return client.NotFoundf("user %q does not exist; 'millrace user list' shows those that do", name)
	}
	return output.Linef("Deleted user %s.", name)
}

func listUsers(c *cli.Context, cl *client.Client) error {
	described, err := cl.Admin.DescribeUserSCRAMs(c.Context)
	if err = cmp.Or(err, described.Error()); err != nil {
		return fmt.Errorf("list the users: %w", err)
	}
	users, rows := []userSummary{}, output.Table{{"USER", "MECHANISMS"}}
	for _, d := range described.Sorted() {
		user, mechanisms := userSummary{Name: d.User}, []string{}
		for _, info := range d.CredInfos {
			user.Credentials = append(user.Credentials, userCredential{info.Mechanism.String(), info.Iterations})
			mechanisms = append(mechanisms, info.Mechanism.String())
		}
		users = append(users, user)
		rows.Add(d.User, strings.Join(mechanisms, ","))
	}
	return cmdline.Print(c, users, rows)
}
