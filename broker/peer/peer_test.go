package peer

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type echo struct {
	Text  string `json:"echo"`
	Twice bool   `json:"twice,omitempty"`
}

func newEchoRegistry() *Registry {
	r := NewRegistry()
	Method[echo, echo]("echo").Handle(r, func(_ context.Context, e echo) (echo, error) { return e, nil })
	r.HandleKafka(kmsg.WriteTxnMarkers, func(_ context.Context, request kmsg.Request) kmsg.Response { return request.ResponseKind() })
	return r
}

func TestACallIsRoutedByItsFirstKeyOnceTheRegistryIsOpen(t *testing.T) {
	r, call := newEchoRegistry(), `{"echo":"a","twice":true}`
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := r.Answer(ended, []byte(call)); !errors.Is(err, context.Canceled) {
		t.Errorf("before Open the call gives %v", err)
	}
	r.Open()
	if reply, err := r.Answer(t.Context(), []byte(call)); string(reply) != call || err != nil {
		t.Errorf("got %s and %v", reply, err)
	}
	for _, unknown := range []string{"", "{}", `{"other":1}`, `{"twice":true,"echo":"a"}`, "\x00\x03", "\x1b"} {
		if _, err := r.Answer(t.Context(), []byte(unknown)); !errors.Is(err, ErrUnknown) {
			t.Errorf("%q gives %v", unknown, err)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte(`{"echo":"a"}`))
	f.Add([]byte{byte(kmsg.WriteTxnMarkers), 1, 1, 0})
	r := newEchoRegistry()
	r.Open()
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := r.Answer(t.Context(), data); err == nil && data[0] == '{' && !json.Valid(data) {
			t.Errorf("%q is answered", data)
		}
	})
}
