package client

import (
	"strings"
	"testing"

	"millrace/broker/config/clientfile"
)

func TestClientSources(t *testing.T) {
	bob := clientfile.Settings{Brokers: "file:1,other:1", Protocol: "SASL_SSL", User: "bob", Password: "bob's"}
	noPassword, noUser := bob, clientfile.Settings{Protocol: "SASL_SSL"}
	noPassword.Password = ""
	for name, c := range map[string]struct {
		sources clientSources
		want    string // the brokers, the user and the password, or the start of the error
	}{
		"no file": {
			clientSources{brokers: "env:1", user: "ada", password: "ada's"}, "env:1/ada/ada's",
		},
		"a named file wins": {
			clientSources{file: bob, fileNamed: true, brokers: "env:1", user: "ada", password: "ada's"}, "file:1,other:1/bob/bob's",
		},
		"variables fill its gaps": {
			clientSources{file: noUser, fileNamed: true, brokers: "env:1", user: "ada", password: "ada's"}, "env:1/ada/ada's",
		},
		"a password alone serves its user": {
			clientSources{file: noPassword, fileNamed: true, password: "any"}, "file:1,other:1/bob/any",
		},
		"another user's password is not sent": {
			clientSources{file: noPassword, fileNamed: true, user: "ada", password: "ada's"}, "file:1,other:1/bob/",
		},
		"nor is a login that the file does not ask for": {
			clientSources{file: clientfile.Settings{Protocol: "SSL"}, fileNamed: true, user: "ada", password: "ada's"}, "//",
		},
		"the flag beats all": {
			clientSources{file: bob, userFlag: "cy", user: "ada", password: "any"}, "file:1,other:1/cy/any",
		},
		"one cluster in both variables": {
			clientSources{file: bob, brokers: "other:1"}, "other:1/bob/bob's",
		},
		"two clusters": {clientSources{file: bob, brokers: "env:1"}, "$MILLRACE_BROKERS is"},
		"two users":    {clientSources{file: bob, user: "ada"}, "$MILLRACE_SASL_USER is"},
	} {
		merged, err := c.sources.merge()
		got := merged.Brokers + "/" + merged.User + "/" + merged.Password
		if err == nil && got != c.want || err != nil && !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, c.want)
		}
	}
}
