package kafkadir

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestRunningKafkaIsRefused(t *testing.T) {
	n := orders(t)
	f, err := os.Create(filepath.Join(n.path, ".lock"))
	must(t, err)
	// Unlike Kafka's kind of lock, this one shows to the process that holds it.
	must(t, unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
	wantOutcome(t, `error: a Kafka is running in .*`, n)
	must(t, unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}))
	wantOutcome(t, intact, n)
	must(t, f.Close())
}
