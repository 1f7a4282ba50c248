package main

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

func TestACommitPastTheEndIsAnUnknownLag(t *testing.T) {
	d := newFixture(t)
	d.millrace("one\n", "produce orders")
	d.millrace("", "group reset billing --topic orders --to start")
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 5, -1)
	d.check(kadm.NewClient(d.client()).CommitAllOffsets(d.ctx, "billing", offsets))

	for flags, want := range map[string]string{"": "Its lag is unknown.", "--json": `"lag":null,"member":null}],"lag":null}`} {
		got, note := d.millrace("", "group describe billing "+flags)
		if !strings.Contains(got, want) || !strings.Contains(note, "past its end") {
			t.Errorf("got %s and the note %q, want %s", got, note, want)
		}
	}
}
