//go:build compat

package compat

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/interop"
)

func TestLibrdkafkaTransactions(t *testing.T) {
	t.Parallel()
	s := startDeployment(t)
	s.createTopic("ledger", 2)
	_, err := python(t, "python/confluent_transactions.py").run(interop.Context(t), nil, s.seeds, "ledger", "clerks")
	s.must(err)
	inBoth := func(values ...string) []string { return append(values, values...) }
	s.wantValues("ledger", kgo.ReadUncommitted(), inBoth("committed", "aborted", "fenced", "committed again", "aborted again")...)
	s.wantValues("ledger", kgo.ReadCommitted(), inBoth("committed", "committed again")...)
	s.awaitOffset("clerks", "ledger", 4)

	printed, err := program{command: []string{installed(t, "kcat", "kcat")}}.run(interop.Context(t), nil,
		"-b", s.seeds, "-C", "-t", "ledger", "-p", "0", "-e", "-X", "isolation.level=read_committed")
	s.must(err)
	wantLines(t, strings.Split(strings.TrimSpace(printed.stdout), "\n"), "committed", "committed again")
}

// TestStockTransactionsTool finds two open transactions, and ends each in one of the tool's ways.
func TestStockTransactionsTool(t *testing.T) {
	t.Parallel()
	s := startDeployment(t)
	s.createTopic("ledger", 1)
	begin := func(id string) (*kgo.Client, int64) {
		client := s.connect(kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute), kgo.DefaultProduceTopic("ledger"))
		s.must(client.BeginTransaction())
		r, err := client.ProduceSync(interop.Context(t), kgo.StringRecord(id)).First()
		s.must(err)
		return client, r.ProducerID
	}
	_, stuckID := begin("stuck")
	runaway, _ := begin("runaway")
	finished, _ := begin("finished")
	s.must(finished.EndTransaction(interop.Context(t), kgo.TryCommit))
	tool := func(command string) []string { // it takes the address ahead of its command
		t.Helper()
		printed, err := java(t, "org.apache.kafka.tools.TransactionsCommand").run(interop.Context(t), nil,
			strings.Fields("--bootstrap-server "+s.seeds+" "+command)...)
		s.must(err)
		return strings.Split(strings.TrimSpace(printed.stdout), "\n")
	}

	listed := tool("list")
	wantMatch(t, listed, fmt.Sprintf(`^stuck\s+[123]\s+%d\s+Ongoing`, stuckID))
	wantMatch(t, listed, `^finished\s+[123]\s+\d+\s+CompleteCommit`)
	wantMatch(t, tool("describe --transactional-id stuck"),
		fmt.Sprintf(`^[123]\s+stuck\s+%d\s+0\s+Ongoing\s+600000\s+\d+\s+\d+\s+ledger-0`, stuckID))
	wantMatch(t, tool("describe-producers --topic ledger --partition 0"), fmt.Sprintf(`^%d\s+0\s+-?\d+\s+0\s+\d+\s+0\s*$`, stuckID))
	if hanging := tool("find-hanging --topic ledger --partition 0 --max-transaction-timeout 0"); len(hanging) != 1 {
		t.Errorf("transactions that their coordinators know are said to hang: %q", hanging)
	}

	tool("abort --topic ledger --partition 0 --start-offset 0")
	tool("forceTerminateTransaction --transactionalId runaway")
	s.wantValues("ledger", kgo.ReadCommitted(), "finished")
	if err := runaway.EndTransaction(interop.Context(t), kgo.TryCommit); err == nil {
		t.Error("a terminated transaction was committed")
	}
}
