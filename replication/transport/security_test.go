package transport

import (
	"errors"
	"net"
	"testing"
)

func knowing(secrets ...string) func(*Options) {
	return func(o *Options) {
		var all [][]byte
		for _, secret := range secrets {
			all = append(all, []byte(secret))
		}
		if all != nil {
			o.Security.Secrets = func() [][]byte { return all }
		}
	}
}

func TestOnlyNodesThatShareASecretLearnOfEachOther(t *testing.T) {
	for _, c := range []struct {
		caller, callee []string
		admitted       bool
	}{
		{[]string{"a"}, []string{"a"}, true},
		{[]string{"new", "old"}, []string{"old", "new"}, true},
		{[]string{"a"}, []string{"b"}, false},
		{nil, []string{"a"}, false},
		{[]string{"a"}, nil, false},
	} {
		caller, callee := open(t, 1, "c", knowing(c.caller...)), open(t, 2, "c", knowing(c.callee...))
		hello, err := caller.Greet(t.Context(), callee.options.Address, NoNode)
		refusal, _ := errors.AsType[*Refusal](err)
		if c.admitted != (hello.Cluster == "c") || c.admitted != (err == nil) || err != nil &&
			(refusal == nil || refusal.Reason != Unauthenticated) {
			t.Errorf("%+v: %+v, %v", c, hello, err)
		}
	}
}

func TestACallerIsNotFooledByItsOwnProof(t *testing.T) {
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		echo := newLink(far)
		for data, err := echo.receiveChallenge(); err == nil; {
			data, err = echo.challenge(data)
		}
	}()
	var options Options
	knowing("a")(&options)
	if _, err := options.Security.call(t.Context(), near, "echo:1", NoNode, false); err == nil {
		t.Error("an echo passed for a node")
	}
}
