package broker

import (
	"testing"

	"millrace/broker/server"
)

func apis() []server.API { return handlers{}.apis() }

func isPrivate(a server.API) bool { return a.Private }

func TestEveryAPIDeclaresItsAuthorization(t *testing.T) {
	for _, a := range apis() {
		if !a.Anyone && len(a.Checks) == 0 {
			t.Errorf("%s says neither what it checks nor that it is for anyone", a.Name)
		}
	}
}
