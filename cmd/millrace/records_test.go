package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/cmd/millrace/internal/recordtest"
	"millrace/test/rig"
)

// A fixture is a broker, with the binary and a client library to put beside each other.
type fixture struct {
	*testing.T
	ctx  context.Context
	addr string
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	b, err := rig.Start(rig.Options{Kind: rig.Target(), Dir: t.TempDir(), Settings: map[string]string{
		"transaction.state.log.num.partitions": "1", "offsets.topic.num.partitions": "1", "log.retention.ms": "-1",
		"group.initial.rebalance.delay.ms": "0",
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Kill)
	ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
	t.Cleanup(cancel)
	return fixture{t, ctx, b.Addr}
}

func (d fixture) check(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d fixture) millrace(input, args string) (stdout, stderr string) {
	d.Helper()
	binary, err := rig.Binary()
	d.check(err)
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(d.ctx, binary, append(strings.Fields(args), "--brokers", d.addr)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errOut
	if err := cmd.Run(); err != nil {
		d.Fatalf("millrace %s: %v\n%s", args, err, &errOut)
	}
	return out.String(), errOut.String()
}

func (d fixture) client(options ...kgo.Opt) *kgo.Client {
	cl, err := kgo.NewClient(append(options, kgo.SeedBrokers(d.addr))...)
	d.check(err)
	d.Cleanup(cl.Close)
	return cl
}

func TestConsumeIntoProduceCopiesAnyRecords(t *testing.T) {
	d := newFixture(t)
	d.millrace("", "topic create original -p 3")
	d.millrace("", "topic create copy -p 3")
	var records []*kgo.Record
	var want, got []recordtest.Content
	for seed := range 500 {
		records = append(records, recordtest.AnyRecord.Example(seed))
		want = append(want, recordtest.ContentOf(records[seed]))
	}
	d.check(d.client(kgo.DefaultProduceTopic("original"), kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(d.ctx,
		records...).FirstErr())

	lines, _ := d.millrace("", "consume original --json")
	d.millrace(lines, "produce copy --json")

	for reader := d.client(kgo.ConsumeTopics("copy")); len(got) < len(want); {
		fetches := reader.PollFetches(d.ctx)
		d.check(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got = append(got, recordtest.ContentOf(r)) })
	}
	for _, contents := range [][]recordtest.Content{want, got} {
		slices.SortStableFunc(contents, func(a, b recordtest.Content) int { return int(a.Partition - b.Partition) })
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
}

func TestConsumeIsolation(t *testing.T) {
	d := newFixture(t)
	d.millrace("plain\n", "produce ledger")
	begin := func(id string) *kgo.Client {
		cl := d.client(kgo.TransactionalID(id))
		d.check(cl.BeginTransaction())
		d.check(cl.ProduceSync(d.ctx, &kgo.Record{Topic: "ledger", Value: []byte(id)}).FirstErr())
		return cl
	}
	expect := func(flags, want, wantNote string) {
		t.Helper()
		if got, note := d.millrace("", "consume ledger "+flags); got != want || !strings.Contains(note, wantNote) {
			t.Fatalf("with %q: got %q and the note %q, want %q and %q", flags, got, note, want, wantNote)
		}
	}
	d.check(begin("kept").EndTransaction(d.ctx, kgo.TryCommit))
	// The last stable record is then an aborted one, whose marker is out of reach behind the open transaction.
	aborted, open := begin("aborted"), begin("open")
	d.check(aborted.EndTransaction(d.ctx, kgo.TryAbort))

	file := filepath.Join(t.TempDir(), "client.properties")
	d.check(os.WriteFile(file, []byte("isolation.level=read_uncommitted\n"), 0o600))

	expect("", "plain\nkept\n", "an open transaction holds back")
	expect("--isolation uncommitted", "plain\nkept\naborted\nopen\n", "")
	expect("--command-config "+file, "plain\nkept\naborted\nopen\n", "")
	expect("--isolation committed --command-config "+file, "plain\nkept\n", "an open transaction holds back")
	expect("--isolation read_committed --group audit", "plain\nkept\n", "an open transaction holds back")
	d.check(open.EndTransaction(d.ctx, kgo.TryCommit))
	expect("--isolation committed --follow --count 3", "plain\nkept\nopen\n", "")
	expect("--isolation committed --group audit", "open\n", "")

	// The partition then ends in an aborted record and its marker, which the group gets past.
	d.check(begin("last").EndTransaction(d.ctx, kgo.TryAbort))
	expect("", "plain\nkept\nopen\n", "")
	expect("--group audit", "", "")
}
