package broker

import "testing"

func TestEveryAPIDeclaresItsAuthorization(t *testing.T) {
	for _, a := range apis() {
		if !a.access.declared {
			t.Errorf("%s says neither what it checks nor that it is for anyone", a.name())
		}
	}
}
